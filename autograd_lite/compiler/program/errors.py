"""The floating-point errors that NumPy warns of, as the bits that it uses for them."""

DIVIDE, OVERFLOW, INVALID = 1, 2, 8
IN_ERRSTATE = {"divide": DIVIDE, "over": OVERFLOW, "invalid": INVALID}
IN_WARNINGS = {DIVIDE: "divide by zero", OVERFLOW: "overflow", INVALID: "invalid value"}
