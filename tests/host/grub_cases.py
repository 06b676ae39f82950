"""GRUB configurations, and the kernel that each one boots.

test_grub.py holds our reader to this table, and test_grub_emu.py holds real GRUB to the same table.
"""

from dataclasses import dataclass, field

KERNELS = NEW, MIDDLE, OLD = "6.8.0-52-generic", "6.8.0-51-generic", "6.8.0-50-generic"
DIRECTORY = "/boot/grub"


@dataclass(frozen=True)
class Case:
    boots: str
    config: str
    files: dict = field(default_factory=dict)  # more files beside grub.cfg, by name


def grubenv(**variables):
    lines = "".join(f"{name}={value}\n" for name, value in variables.items())
    return f"# GRUB Environment Block\n{lines}".ljust(1024, "#")


def entry(words, kernel):
    return f"menuentry {words} {{\n\tlinux /boot/vmlinuz-{kernel} root=UUID=1 ro\n}}\n"


FIRST = entry("first", NEW)
MENU = f"""\
{entry("'Ubuntu' --class ubuntu $menuentry_id_option 'simple'", NEW)}
submenu 'Advanced options' $menuentry_id_option 'advanced' {{
{entry(f"'Linux {NEW}' $menuentry_id_option 'new'", NEW)}
{entry(f"'Linux {MIDDLE}' $menuentry_id_option 'middle'", MIDDLE)}
{entry(f"'Linux {OLD}' $menuentry_id_option 'old'", OLD)}
}}
"""
HEADER = """\
if [ -s $prefix/grubenv ]; then load_env; fi
if [ "${next_entry}" ] ; then
   set default="${next_entry}"
   set next_entry=
else
   set default="DEFAULT"
fi
if [ x"${feature_menuentry_id}" = xy ]; then menuentry_id_option="--id"; else menuentry_id_option=""; fi
export menuentry_id_option
"""
CUSTOM = """\
if [ -f ${config_directory}/custom.cfg ]; then
  source ${config_directory}/custom.cfg
elif [ -z "${config_directory}" -a -f $prefix/custom.cfg ]; then
  source $prefix/custom.cfg
fi
"""


def generated(boots, default, custom=None, **saved):
    """Return a case in the shape that grub-mkconfig writes for GRUB_DEFAULT=`default`."""
    files = {"grubenv": grubenv(**saved)}
    if custom:
        files["custom.cfg"] = custom
    return Case(boots, HEADER.replace("DEFAULT", default) + MENU + CUSTOM, files)


def second(default, words, boots=OLD):
    """Return a case with two entries, of which the second has these words after `menuentry`."""
    return Case(boots, f"set default={default}\n{FIRST}{entry(words, OLD)}")


def script(boots, text, **files):
    """Return a case in which `text` runs before a menu of NEW, OLD and MIDDLE."""
    return Case(boots, f"{text}\n{FIRST}{entry('second', OLD)}{entry('third', MIDDLE)}", files)


def condition(text, *, holds):
    return script(OLD if holds else NEW, f"empty=\nword=abc\nif [ {text} ]; then default=1; fi")


def written(boots, default, text):
    """Return a case in which `text` stands between the first entry and a last one, which boots MIDDLE."""
    text = text.replace("LINUX", f"linux /boot/vmlinuz-{OLD}")
    return Case(boots, f"set default={default}\n{FIRST}{text}\n{entry('last', MIDDLE)}")


READ_SAVED = 'load_env\nset default="$saved_entry"'

CASES = {
    # What the default names
    "no default": Case(NEW, MENU),
    "first position": generated(NEW, "0"),
    "position in a submenu": generated(OLD, "1>2"),
    "space after the arrow": generated(OLD, "1> 2"),
    "space before the arrow": generated(OLD, "1 >2"),
    "submenu alone": generated(NEW, "1"),
    "titles": generated(OLD, f"Advanced options>Linux {OLD}"),
    "ids": generated(OLD, "advanced>old"),
    "position and id": generated(MIDDLE, "1>middle"),
    "title with a space after the arrow": generated(NEW, f"Advanced options> Linux {OLD}"),
    "title of a nested entry without its submenu": generated(NEW, f"Linux {OLD}"),
    "title in another letter case": generated(NEW, "ADVANCED OPTIONS>2"),
    "name of nothing": generated(NEW, "gone"),
    "position past the end": generated(NEW, "7"),
    "position past the end of a submenu": generated(NEW, "1>7"),
    "negative position": script(NEW, "set default=-1"),
    "huge position": script(NEW, f"set default={'9' * 40}"),
    "hexadecimal position": script(MIDDLE, "set default=0x2"),
    "octal position": script(MIDDLE, "set default=02"),
    "text after a position": script(OLD, "set default=1st"),
    "title that begins with a digit": second("'0 fallback'", "'0 fallback'", boots=NEW),
    "path through a plain entry": script(OLD, "set default='1>5'"),
    "rest of a path whose first part names nothing": Case(
        OLD, f"set default='gone>1'\nsubmenu s {{\n{FIRST}{entry('second', OLD)}}}\n"
    ),
    "two submenus deep": written(
        OLD, "'1>0>1'", f"submenu a {{\nsubmenu b {{\n{FIRST}menuentry c {{ LINUX; }}\n}}\n}}"
    ),
    "first of two equal titles": written(OLD, "last", "menuentry last { LINUX; }"),
    "title before a later id": written(OLD, "x", f"menuentry x --id y {{ LINUX; }}\n{entry('z --id x', NEW)}"),
    # Saved entries
    "saved entry": generated(OLD, "${saved_entry}", saved_entry="advanced>old"),
    "saved entry that is gone": generated(NEW, "${saved_entry}", saved_entry="gone"),
    "saved entry that is not used": generated(NEW, "0", saved_entry="1>2"),
    "saved entry in quotes": generated(NEW, "${saved_entry}", saved_entry='"1>2"'),
    "one-time entry": generated(OLD, "0", next_entry="1>2"),
    "one-time entry before the saved one": generated(MIDDLE, "${saved_entry}", saved_entry="1>2", next_entry="1>1"),
    "spent one-time entry": generated(OLD, "${saved_entry}", saved_entry="1>2", next_entry=""),
    "one-time entry that the script ignores": script(NEW, "set default=0", grubenv=grubenv(next_entry="1")),
    "default in grubenv": script(OLD, "set default=0\nload_env", grubenv=grubenv(default="1")),
    "grubenv with an escape": script(OLD, READ_SAVED, grubenv=grubenv(saved_entry=r"sec\ond")),
    "grubenv without its header": script(NEW, READ_SAVED, grubenv="saved_entry=1\n"),
    "grubenv with CRLF": script(NEW, READ_SAVED, grubenv=grubenv(saved_entry="1").replace("\n", "\r\n")),
    "no grubenv": script(NEW, READ_SAVED),
    "another environment file": script(OLD, "load_env -f $prefix/other", other=grubenv(default="1")),
    "only some saved variables": script(NEW, "load_env saved_entry", grubenv=grubenv(default="1")),
    # How an entry is written
    "id with an equals sign": second("x", "title --id=x"),
    "id as the next word": second("x", "title --id x"),
    "id before the title": second("title", "--id x title"),
    "id in quotes": second("'x y'", "title --id='x y'"),
    "title of an entry that has an id": second("title", "title --id x"),
    "class is no name": second("x", "title --class x", boots=NEW),
    "options before the title": second("title", "--class a --users '' --unrestricted --hotkey=t title"),
    "id option that was never set": second("x", "title $menuentry_id_option x", boots=NEW),
    "arrow in a title": second("'a >> b'", "'a > b'"),
    "arrow in a title that the default does not double": second("'a > b'", "'a > b'", boots=NEW),
    "apostrophe in a title": second('"Bob\'s"', r"'Bob'\''s'"),
    "double quotes in a title": second("'a \"b\"'", r'"a \"b\""'),
    "braces and a hash in a title": second("'a {#} b'", '"a {#} b"'),
    "escaped space in a title": second("'a b'", r"a\ b"),
    "dollar sign in a title": second("'$a'", r'"\$a"'),
    "title in another script": second("'Дополнительно'", "'Дополнительно'"),
    "line break in a title": second("1", "'a\n}\nb'"),
    "one line": written(OLD, "1", "menuentry x { LINUX; }"),
    "one line without a semicolon": written(OLD, "1", "menuentry x { LINUX }"),
    "entry after a one-line entry": written(MIDDLE, "2", "menuentry x { LINUX; }"),
    "two entries on a line": written(OLD, "2", "menuentry x { true; }; menuentry y { LINUX; }"),
    "no space before the brace": written(OLD, "1", "menuentry 'x'{\nLINUX\n}"),
    "comment after the opening brace": written(OLD, "1", "menuentry x { # mine }\nLINUX\n}"),
    "comment after the closing brace": written(MIDDLE, "2", "menuentry x {\nLINUX\n} # mine {"),
    "entry in a comment": written(MIDDLE, "1", "  # menuentry x {\n  # LINUX\n  # }"),
    "continued line": written(OLD, "x", "menuentry title \\\n  --id x \\\n{\nLINUX\n}"),
    # GRUB reports syntax errors for these, and leaves the entry out.
    "brace on its own line, by position": written(MIDDLE, "1", "menuentry x\n{\nLINUX\n}"),
    "brace on its own line, by title": written(NEW, "x", "menuentry x\n{\nLINUX\n}"),
    "entry without a title": written(MIDDLE, "1", "menuentry { LINUX; }"),
    "CRLF": Case(OLD, generated(OLD, "1>2").config.replace("\n", "\r\n")),
    # What an entry does
    "kernel in quotes": written(OLD, "1", f"menuentry x {{ linux '/boot/vmlinuz-{OLD}'; }}"),
    "kernel on a named device": written(OLD, "1", f"menuentry x {{ linux ($root)/boot/vmlinuz-{OLD}; }}"),
    "kernel from a variable": written(OLD, "1", f"v={OLD}\nmenuentry x {{ linux /boot/vmlinuz-${{v}}; }}"),
    "kernel from an argument": written(OLD, "1", f"menuentry x {OLD} {{ linux /boot/vmlinuz-$2; }}"),
    "kernel from a function": written(OLD, "1", f"function f {{ linux /vmlinuz-$1; }}\nmenuentry x {{ f {OLD}; }}"),
    "kernel by a condition": written(
        OLD, "1", f'menuentry x {{ if [ -z "$unset" ]; then LINUX; else linux /vmlinuz-{NEW}; fi; }}'
    ),
    "linux16": written(OLD, "1", f"menuentry x {{ linux16 /vmlinuz-{OLD}; }}"),
    "linuxefi": written(OLD, "1", f"menuentry x {{ linuxefi /vmlinuz-{OLD}; }}"),
    # Other files
    "entry in custom.cfg": generated(OLD, "mine", custom=entry("mine", OLD)),
    "position in custom.cfg": generated(OLD, "2", custom=entry("mine", OLD)),
    "default in custom.cfg": generated(OLD, "0", custom='set default="1>2"\n'),
    "custom.cfg overrides a one-time entry": generated(OLD, "0", custom='default="1>2"\n', next_entry="1>1"),
    "file that adds the first entry": script(OLD, "source $prefix/more.cfg", **{"more.cfg": entry("x", OLD)}),
    "dot for source": script(OLD, ". /boot/grub/more.cfg", **{"more.cfg": "default=1"}),
    "missing file": script(OLD, "default=1\nsource $prefix/gone.cfg"),
    "configfile forgets the default": script(
        MIDDLE,
        "default=1\nconfigfile $prefix/more.cfg",
        **{"more.cfg": f"timeout=0\n{entry('x', MIDDLE)}{entry('y', OLD)}"},
    ),
    # Variables and conditions
    "last assignment wins": script(OLD, "set default=2; set default=1"),
    "assignment after the menu": Case(OLD, f"{MENU}set default='1>2'"),
    "assignment in an entry that is not chosen": written(NEW, "0", "menuentry x { set default=1; LINUX; }"),
    "assignment in a submenu": written(OLD, "1", f"submenu s {{\ndefault=1\n{FIRST}menuentry x {{ LINUX; }}\n}}"),
    "assignment in a function that is not called": script(NEW, "function f { set default=1; }"),
    "assignment in a function": script(OLD, "function f\n{\nset default=$1\n}\nf 1"),
    "default from a variable": script(OLD, 'a=sec\nset default="${a}ond"'),
    "variable in single quotes": script(NEW, "a=1\nset default='$a'"),
    "unquoted variable is split": script(OLD, "a='second entry'\nset default=$a"),
    "unset default": script(NEW, "set default=1\nunset default"),
    "submenu sees only exported variables": written(
        OLD, "'1>x'", f"a=x\nb=x\nexport b\nsubmenu s {{\n{entry('t$a --id=$a', NEW)}menuentry $b {{ LINUX; }}\n}}"
    ),
    "entry under a false condition": written(MIDDLE, "1", "if false; then\nmenuentry x { LINUX; }\nfi"),
    "entry under a true condition": written(OLD, "1", "if true; then\nmenuentry x { LINUX; }\nfi"),
    "elif": script(MIDDLE, "if false; then default=1; elif true; then default=2; else default=1; fi"),
    "exit status": script(OLD, "true\nif [ $? = 0 ]; then default=1; fi"),
    "entries from a loop": written(
        OLD, "2", f"for v in {NEW} {OLD}; do\nmenuentry $v {{ linux /boot/vmlinuz-$1; }}\ndone"
    ),
    "condition known only at boot that changes nothing": script(
        OLD, "if loadfont unicode; then default=1; gfxmode=auto; else default=1; fi"
    ),
    "entry known only at boot after the default": written(
        OLD, "1", "menuentry x { LINUX; }\nif loadfont unicode; then menuentry y { true; }; fi"
    ),
    "empty test": condition("$empty", holds=True),
    "empty word": condition('"$empty"', holds=False),
    "word": condition("$word", holds=True),
    "-n": condition('-n "$empty"', holds=False),
    "-n without quotes": condition("-n $empty", holds=True),
    "-z": condition('-z "$empty"', holds=True),
    "not equal": condition("$word != abc", holds=False),
    "negation": condition("! $word = x", holds=True),
    "and": condition("$word = abc -a 1 = 2", holds=False),
    "and before or": condition("1 = 1 -o 1 = 2 -a 1 = 3", holds=True),
    "numbers": condition("10 -gt 9", holds=True),
    "directory": condition("-d $prefix", holds=True),
    "directory is no file": condition("-f $prefix", holds=False),
    "missing path": condition("-e /boot/gone", holds=False),
}
