"""From a graph to machine code: statements, fused loops, storage, LLVM IR."""
