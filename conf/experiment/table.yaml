# @package _global_
# Your own table: set data.path and data.target.
defaults:
  - override /data: table
  - override /model: linear
