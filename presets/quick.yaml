# The quick preset: good results from the built-in catalogue on two cores.
# It is the defaults, so there are no differences to list.
