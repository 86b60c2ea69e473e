import base64
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.behaviour import Behaviour
from detectors.traits.signs import handed_on, sabotage

SCRIPT = "Get-WmiObject Win32_Shadowcopy | ForEach-Object {$_.Delete();}"


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("vssadmin delete shadows /all /quiet", "shadow copies"),
        (r'"C:\Windows\System32\VSSADMIN.EXE"  Delete Shadows /All', "shadow copies"),
        (r'"C:\Program Files\Tools\vssadmin.exe" delete shadows', "shadow copies"),
        ('cmd.exe /c "echo hi & v^ssadmin de^lete shadows"', "shadow copies"),
        ("cmd/c vssadmin delete shadows/all", "shadow copies"),
        ("vssadmin resize shadowstorage /for=c: /on=c: /maxsize=401MB", "shadow copies"),
        ("wmic.exe shadowcopy where \"ID='{1}'\" delete", "shadow copies"),
        (f'powershell -c "{SCRIPT}"', "shadow copies"),
        ("powershell -enc " + base64.b64encode(SCRIPT.encode("utf-16-le")).decode(), "shadow copies"),
        ("wbadmin DELETE CATALOG -quiet", "backups"),
        ("bcdedit /set {default} recoveryenabled No", "boot settings"),
        ("cmd /c start /b bcdedit.exe -set safeboot minimal", "boot settings"),
    ],
)
def test_commands_that_attack_recovery_are_sabotage(command, reason):
    (found,) = sabotage(Behaviour(commands=[command]))
    assert reason in found
    assert command in found


@pytest.mark.parametrize(
    "command",
    [
        "vssadmin list shadows",
        "cmd /c vssadmin list shadows & tool delete shadows",
        "vssadmin delete shadows /?",
        "wmic shadowcopy list brief",
        "powershell Get-WmiObject Win32_ShadowCopy",
        "wbadmin get versions",
        "bcdedit",
        "bcdedit /enum {default}",
        "cmd /c echo vssadmin delete shadows",
        'notepad.exe "why vssadmin delete shadows is bad.txt"',
    ],
)
def test_listing_querying_and_quoting_are_not(command):
    assert sabotage(Behaviour(commands=[command])) == []


@pytest.mark.parametrize(
    ("path", "raw"),
    [
        (r"\\.\PhysicalDrive0", True),
        (r"\??\PhysicalDrive0", True),
        (r"\\.\C:", True),
        (r"\Device\Harddisk0\DR0", True),
        (r"\??\C:\notes.txt", False),
        (r"\Device\HarddiskVolume2\notes.txt", False),
        (r"C:\PhysicalDrive0", False),
        (r"\\.\pipe\PhysicalDrive0", False),
    ],
)
def test_only_a_whole_device_is_a_raw_disk(path, raw):
    assert bool(sabotage(Behaviour(files_written=[path]))) == raw


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        ({"injected": ["CreateRemoteThread"]}, "injected"),
        ({"services": ["updater"]}, "service"),
        ({"api_calls": {"StartServiceW": 1}}, "service"),
        ({"commands": ["sc create x binPath= x.exe"]}, "service"),
        ({"commands": ["schtasks /Create /tn x /tr x.exe"]}, "task"),
        (
            {"registry_written": [r"HKEY_CURRENT_USER\Software\Microsoft\Windows\CurrentVersion\Run\x"]},
            "auto",
        ),
        ({"files_renamed": [("x", r"C:\ProgramData\Start Menu\Programs\Startup\x.lnk")]}, "auto"),
        ({"commands": ['wmic process call create "x.exe"']}, "WMI"),
    ],
)
def test_work_can_be_handed_on(seen, reason):
    (found,) = handed_on(Behaviour(**seen))
    assert reason in found


def test_queries_and_unused_hooks_hand_nothing_on():
    commands = ["schtasks /query", "sc query x", "net start", "wmic process list"]
    assert handed_on(Behaviour(commands=commands, api_calls={"CreateServiceW": 0})) == []
    assert handed_on(Behaviour()) == sabotage(Behaviour()) == []


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(), st.text("AB+/=", max_size=40))
def test_no_text_hides_a_deletion_that_comes_before_it(text, digits):
    commands = [f"vssadmin delete shadows & {text} -e {digits}"] * 50
    (reason,) = sabotage(Behaviour(commands=commands))
    assert len(reason) < 400


def test_signs_need_no_heavy_library():
    check = "import sys, detectors.traits.signs; assert not {'pefile', 'pandas', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
