from k8s_jobs import namespace, plane, store  # noqa: F401
