function: pipeline.data.table:read_table
path: ???            # CSV, TSV, Excel or Parquet
target: ???
target_type: null    # number, count, binary or class; null: what the model says
features: null       # null: every other column
drop: []
categorical: []      # columns of numbers that are labels
group: null          # a column that says which rows belong together
time: null           # a column of dates or numbers that orders the rows
split: auto          # random, group or time; auto: time if data.time is set, else random
test_fraction: 0.2
folds: null          # a number: cross-validate, and keep a fit to all rows
test_path: null      # a file of test rows, in place of a split
test_sheet: null     # of test_path, if it is a workbook
seed: 0
sheet: null          # of a workbook; null: the one that has the target
encoding: utf-8      # of a text file, such as cp1252 or utf-16
missing: null        # the cells that mean a missing value, such as [NA, -999]; null: NA and its like
decimal: null        # point or comma, for a file that is ambiguous
date_order: null     # day_first, month_first or year_first, for a file that is ambiguous
first_year: null     # of the 100 years that a two-digit year can mean, such as 1950
summary_lines: null  # the lines that hold totals or averages, such as [31, 32]; null: found by arithmetic
