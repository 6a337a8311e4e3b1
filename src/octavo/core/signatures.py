"""How the files begin that people get in place of the one they wanted."""

LFS_POINTER = rb"version https://git-lfs"
HTML_PAGE = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)"
