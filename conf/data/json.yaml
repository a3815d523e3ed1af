function: pipeline.data.arguments:read_arguments
path: null           # a JSON object of the model's keyword arguments
test_path: null      # the same, for rows to score the fit on
