from fedatlas.schema.init import init_site as enrol  # noqa: F401  moved
from fedatlas.schema.options import InitOptions as Enrolment  # noqa: F401  moved
