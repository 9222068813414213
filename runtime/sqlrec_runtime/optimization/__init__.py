"""TO MAXIMIZE and TO MINIMIZE: linear and integer programs with one unknown for each row of a
query.
"""
