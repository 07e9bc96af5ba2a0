from treadle.contracts.workspaces import SandboxSettings


async def test_by_default_files_and_processes_are_limited_and_it_is_first_to_go(machine):
    script = "ulimit -Hf; ulimit -Hu; ulimit -Hd; cat /proc/self/oom_score_adj"
    assert (await machine.output(script)).split() == [str(32 * 2**20), "8192", "unlimited", "1000"]


async def test_a_file_stops_at_the_limit_and_the_setting_is_named(machine):
    machine.settings = SandboxSettings(file_mb=1)
    seen = await machine.output("ulimit -f unlimited; head -c 2M /dev/zero >big")
    assert "A file may hold 1 MB (the operator's sandbox.file_mb)" in seen
    assert (machine.root / "big").stat().st_size == 2**20


async def test_a_process_stops_at_the_memory_limit(machine):
    machine.settings = SandboxSettings(memory_mb=100)
    script = "python3 -c 'bytearray(10**7); print(\"small\"); bytearray(2 * 10**8)'"
    seen = await machine.output(script)
    assert seen.startswith("small\n") and seen.endswith("MemoryError\n")


async def test_a_limit_above_the_users_own_does_no_harm(machine):
    machine.settings = SandboxSettings(processes=10**12, memory_mb=10**12, file_mb=10**12)
    assert await machine.output("echo fine >file; cat file") == "fine\n"
