"""The settings that a local cluster gives Ray."""

SETTINGS = "%%remote\nimport ray\nsettings = ray._private.state.state.get_system_config()"


def test_the_store_frees_promptly_and_a_users_variable_is_not_overruled(open_notebook):
    notebook = open_notebook()
    notebook.run("%env RAY_health_check_period_ms=1500")
    notebook.run("%cluster start --cpus 1")
    notebook.run(SETTINGS)
    assert notebook.value("settings['free_objects_period_milliseconds']") == 50
    assert notebook.run("%remote ray._config.health_check_period_ms()").result == "1500"
