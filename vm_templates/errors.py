class TemplateError(Exception):
    """A template could not be built or used."""


class BadTemplate(TemplateError):
    """What the user named is not a template, or can't become part of one."""
