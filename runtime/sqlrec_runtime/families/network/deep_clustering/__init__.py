"""DeepEmbeddingClusterModel. It has neither a label nor embedding tables, so it is a family of its own."""
