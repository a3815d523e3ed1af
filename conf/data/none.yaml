function: pipeline.data.synthetic:no_data
