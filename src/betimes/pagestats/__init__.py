"""Statistics of saved web pages: an application of pipelines, on the public API alone.

Nothing is imported here, so that a parsing process loads the parser and no database library.
"""
