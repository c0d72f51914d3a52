"""The process that makes each command's writes for it, once their names have been judged."""
