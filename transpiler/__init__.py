"""Python to C++ text. Knows no driver. Importing it loads neither libcst nor Jinja."""
