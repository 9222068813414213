"""Neural networks over embedding tables. They train with TensorFlow, and score in ONNX Runtime.

declaration.py lists the models, family.py is the entry point, and layout.py explains the tables.
"""
