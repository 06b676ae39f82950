"""Works out what GRUB will boot next, by running its configuration the way GRUB would.

grub.cfg is a program: it loads saved variables, branches on them, includes other files and builds the menu as it goes.

    script       parses GRUB's scripting language
    interpreter  runs a script, and follows the default through the menus
    state        holds the variables and the menu while a script runs
    conditions   evaluates `test` and `[`
    menu         finds the entry that the variable `default` names
    files        maps GRUB's paths to the host's, and reads grubenv
    bls          reads the entry files of the Boot Loader Specification, which the RHEL family uses
"""
