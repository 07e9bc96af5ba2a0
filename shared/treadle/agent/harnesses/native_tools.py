"""Which built-in tools a harness's own stands for. `tools`, reviewers and `ask_before` go by it."""

OWN = "ask_user", "declare_output", "fail", "raise_concern"  # Treadle's, whatever the harness
_GROUPS: dict[tuple[str, ...], str] = {
    ("read_file",): "read read_file read_many_files view view_image",
    ("list_dir",): "list_dir list_directory ls",
    ("search",): "glob grep grep_search rg search search_file_content",
    ("append_file", "edit_file", "write_file"): "append_file apply_patch create edit edit_file "
    "multiedit notebookedit replace str_replace str_replace_editor write write_file",
    # These only keep notes, read output, or start an agent whose calls pass the same checks.
    (): "agent invoke_agent list_agents list_background_processes list_bash listagents read_agent "
    "read_background_output read_bash report_intent task taskcreate taskget tasklist taskoutput "
    "taskupdate todowrite update_plan update_topic write_todos",
}
_KNOWN = {name: tools for tools, names in _GROUPS.items() for name in names.split()}
# They need a person at a terminal, a later turn, another folder, or the vendor's own search.
_WITHHELD = (
    "askuserquestion croncreate enter_plan_mode enterplanmode enterworktree exit_plan_mode "
    "exitplanmode exitworktree google_web_search request_user_input request_user_input_async "
    "schedulewakeup send_message_to_user_async web_search websearch"
)


def stands_for(name: str) -> tuple[str, ...]:
    """A tool that is not known may do anything, as a command may."""
    return _KNOWN.get(name.lower(), ("exec",))


def may_have(name: str, allowed: tuple[str, ...]) -> bool:
    needs = stands_for(name)
    return name.lower() not in _WITHHELD.split() and (not needs or any(map(allowed.count, needs)))
