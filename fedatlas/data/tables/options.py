from fedatlas.schema.options import InitOptions as Enrolment

__all__ = ["Enrolment"]
