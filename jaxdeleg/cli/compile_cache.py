"""Turns on JAX's own cache, for what the runner does not keep: users' learners and the solvers."""


def use_compile_cache() -> None:
    """Puts JAX's cache in the runner's folder and under its limit, unless it is set already."""
    import jax

    from jaxdeleg.runner import cache

    if jax.config.values["jax_compilation_cache_dir"] is None and (folder := cache.folder()):
        cache.trim(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
