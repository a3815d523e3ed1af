name: custom
path: ???  # file.py:function; any other key here is passed to the function
