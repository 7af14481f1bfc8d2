"""Prints docs/onnx-operators.md."""

import tegula as tg

INTRODUCTION = """# ONNX operators

Any other operator or attribute is refused at load. [ONNX models](onnx.md#limits) lists the forms that are refused when
a model first runs. `scripts/onnx_operators.py` prints this page from `tg.onnx.supported_operators()`.

| Operator | Attributes |
|---|---|"""

print(INTRODUCTION)
for name, attributes in tg.onnx.supported_operators().items():
    print(f"| {name} | {', '.join(attributes)} |")
