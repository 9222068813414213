"""DeepEmbeddingClusterModel, which has neither a label nor tables, and so a fit of its own."""
