"""The support bundle: a node's evidence in one archive, which `doctor` and `plan` can judge on any other machine.

What the checks say rests on more than files: on the clock, on device numbers, and on the answers of running programs.
So a bundle does not imitate a node. It stores the `Facts` that were read there, which are the checks' only input.
Beside them lie plain copies of logs and configs, which are for people and which no code reads back.

    collect       the allow-list of files and commands, and the kernel log
    configs       strips a config file down to the values that are known to be harmless
    credentials   strips credentials from any other text
    anonymize     replaces host names, serial numbers and UUIDs
    codec         dataclasses to JSON and back, by their type annotations
    archive       the file itself: its manifest, limits and checksums
    contents      puts a bundle together, and opens one
"""
