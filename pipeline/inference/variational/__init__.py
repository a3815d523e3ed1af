"""SVI: guides, gradient estimators, minibatches, and when to stop."""
