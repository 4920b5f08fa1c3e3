"""Every name that a journal or an image stores, by the class that holds it. None may ever change.

A key is kept in the field of the same name. After renaming a field, write `key=field`. The codec refuses a
class whose fields are not exactly these, since a missing key would take its default and nobody would notice.
"""

KINDS = {
    "Plan": b"plan",
    "Started": b"started",
    "Attempt": b"attempt",
    "Arrived": b"arrived",
    "Measured": b"measured",
    "Ended": b"ended",
    "Profiled": b"profiled",
    "Reviewed": b"reviewed",
    "Stopped": b"stopped",
    "Launched": b"launched",
    "Extended": b"extended",
    "Requeued": b"requeued",
    "Assigned": b"assigned",
}

KEYS = {
    # The plan
    "Plan": (
        "id seed rounds cells workloads rules analysis settings hosts quick launcher scratch rootfs matrix "
        "kmatrix agent secure_boot certificate launcher_watchdogs launcher_five_level early_console "
        "installed title until budget"
    ),
    "Cell": "kernel variant info boot parameters wishes=choices sysctls microcode watchdogs five_level",
    "KernelInfo": "release version compiler image_sha256 config_sha256 options origin compiled",
    "BootFiles": "kernel initrd cmdline lacks signer",
    "Blob": "offset size crc32",
    "Workload": (
        "name timeout record_size memory scratch pack steps parameters metrics closed user cache packages "
        "files_digest pack_digest results image keep keep_size profile profile_by perf"
    ),
    "Results": "format file metrics",
    "Container": "source digest id entry_point environment folder volumes uid gid groups tools",
    "Steps": "command setup ready before after teardown warmup repeat",
    "Declared": "unit better pattern control",
    "Rule": "name file parts flags symbols readings blanket=part_of_all brings note bits threads",
    "Bit": "register bit meaning cleared wrong_if unless_mode unless_part flags cpus written_by",
    "Reading": "text status mode vulnerable when",
    "Analysis": "baseline control margin primary axes split",
    "Split": "method full bare parts members joined",
    "Settings": "console governor turbo pin reset watchdog disk_wait modules",
    # The other records
    "Started": "machine time cpus msrs microcode msrs_unread lockdown",
    "Attempt": "round cell token source call progress start time via_launcher early_console",
    "Progress": (
        "rounds round attempts done given_up set_aside retries losses idle_starts host spent fruitless "
        "skipped between lost clock reviewed review_at review_used resting spared ended_by lifted"
    ),
    "Arrived": "facts states problems log token",
    "Facts": (
        "release version compiler cmdline config_sha256 cpu_model cpu_vendor cpu_signature cpu_flags "
        "cpu_bugs cpus_online cpus_present microcode memory virtual firmware vulnerabilities smt_control "
        "smt_active clocksource governor turbo watchdog msrs sysctls sysctls_taken handed_to_init lockdown "
        "msrs_unread five_level"
    ),
    "State": "status mode evidence vulnerable",
    "Measured": "result sensors log token",
    "Result": "workload metrics error output digest notes kept",
    "Metric": "metric unit better values series control",
    "Ended": "status reason log time blameless fruitless token final skipped",
    "Profiled": "workload error event period cpus by work seconds stacks time token",
    "Reviewed": "rounds at ended_by resting settled unsettled sums",
    "Stopped": "reason reset",
    "Launched": "token time",
    "Extended": "rounds",
    "Requeued": "",
    "Assigned": "host",
    # In an initrd. An image's own agent reads the LaunchInfo that a later `launch` writes.
    "Stamp": "id settings",
    "LaunchInfo": "site mark writable parameters deadline rehearsal without_watchdog parts",
    "ImagePart": "site mark writable in_image",
    "Location": "size extents array label",
    "Proof": "areas digest",
}
