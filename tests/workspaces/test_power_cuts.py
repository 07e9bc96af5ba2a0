from treadle.platforms.local.workspaces import disk
from treadle.platforms.local.workspaces.repository.tree import Contents


async def test_a_checked_out_file_that_lost_its_content_is_not_committed_as_emptied(bench):
    bench.start({"lost": "text", "emptied": "text"})
    root = await bench.prepare()
    await bench.run(": > lost; : > emptied")
    # A power cut leaves the ctime as it was recorded. Nothing can set one, so the record is moved.
    contents = disk.load(record := bytes(root.parent / "contents"), Contents)
    mode, size, _, inode = contents.stamps[b"lost"]
    contents.stamps[b"lost"] = mode, size, (root / "lost").stat().st_ctime_ns, inode
    disk.save(record, contents)
    bench.restart()
    assert await bench.committed() == {"emptied": "M"}
