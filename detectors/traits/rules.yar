// Each tag feeds one static trait. Words are matched both as ASCII and as UTF-16.

import "math"
import "pe"

rule verified : signature { condition: pe.is_signed }

rule upx : packers {
    strings: $magic = "UPX!"
    condition: pe.is_pe and $magic in (0..1024)
}

rule pyinstaller : packers {
    strings: $cookie = { 4D 45 49 0C 0B 0A 0B 0E }
    condition: pe.is_pe and $cookie
}

rule dotnet_protector : packers {
    strings:
        $ = "ConfusedByAttribute"
        $ = "ConfuserEx v"
        $ = "SmartAssembly.Attributes"
        $ = ".NET Reactor" ascii wide
    condition: any of them
}

rule aes_tables : cryptors {
    strings:
        $sbox = { 63 7C 77 7B F2 6B 6F C5 30 01 67 2B FE D7 AB 76 }
        $round_little = { A5 63 63 C6 84 7C 7C F8 99 77 77 EE }
        $round_big = { C6 63 63 A5 F8 7C 7C 84 EE 77 77 99 }
    condition: any of them
}

rule salsa_or_chacha : cryptors {
    strings: $ = /expand (16|32)-byte k/
    condition: any of them
}

rule blowfish_tables : cryptors {
    strings: $ = { A6 0B 31 D1 AC B5 DF 98 DB 72 FD 2F }
    condition: any of them
}

rule public_key : cryptors {
    strings:
        $pem = /-----BEGIN (RSA )?PUBLIC KEY-----/ ascii wide
        $xml = "<RSAKeyValue><Modulus>" ascii wide
        $cryptoapi = { 06 02 00 00 00 A4 00 00 52 53 41 31 }
        $cryptoapi_base64 = "BgIAAACkAABSU0Ex" ascii wide
    condition: any of them
}

rule encryption_api : cryptors {
    strings:
        $ = "CryptEncrypt" ascii wide
        $ = "CreateEncryptor" fullword
        $ = "EVP_EncryptInit"
    condition: any of them
}

rule recovery_commands : scripts {
    strings:
        $ = "delete shadows" ascii wide nocase
        $ = "shadowcopy delete" ascii wide nocase
        $ = "delete catalog" ascii wide nocase
        $ = "recoveryenabled no" ascii wide nocase
        $ = "bootstatuspolicy ignoreallfailures" ascii wide nocase
    condition: any of them
}

rule powershell : scripts {
    strings:
        $program = "powershell" ascii wide nocase
        $use1 = / -(enc|encodedcommand|nop|noprofile|executionpolicy|windowstyle) / ascii wide nocase
        $use2 = "Invoke-Expression" ascii wide nocase
        $use3 = ".DownloadString(" ascii wide nocase
    condition: $program and any of ($use*)
}

rule script_host : scripts {
    strings:
        $ = "WScript.Shell" ascii wide nocase
        $ = "Scripting.FileSystemObject" ascii wide nocase
        $ = "<hta:application" ascii wide nocase
    condition: any of them
}

rule batch_file : scripts {
    strings:
        $ = "@echo off" ascii wide nocase
        $ = /cmd(\.exe)?"? \/c (del|ping|timeout|taskkill|start) / ascii wide nocase
    condition: any of them
}

rule autoit : scripts {
    strings: $ = /AU3!EA0[56]/
    condition: any of them
}

rule office_macros : scripts {
    strings:
        $zipped = "vbaProject.bin"
        $compound = "_VBA_PROJECT" wide
    condition: (uint16(0) == 0x4B50 and $zipped) or (uint32(0) == 0xE011CFD0 and $compound)
}

rule ransom_note_name : names {
    strings:
        $ = /(how|help|read)[-_ ]?(me|to)?[-_ ]{0,3}(for[-_ ])?(decrypt|recover|restore|unlock)[-\w ]{0,30}\.(txt|html?|hta|rtf|bmp|png)/ ascii wide nocase
        $ = /(decrypt|recover|restore|unlock)[-_ ]?(my|your|all)?[-_ ]?(files|data|instructions?)[-\w ]{0,30}\.(txt|html?|hta|rtf|bmp|png)/ ascii wide nocase
        $ = /ransom[-\w ]{0,20}\.(txt|html?|hta)/ ascii wide nocase
    condition: any of them
}

// Ransomware lists the files that it must spare for Windows to start.
rule spared_system_files : names {
    strings:
        $ = "bootmgr" ascii wide nocase
        $ = "ntldr" ascii wide nocase
        $ = "bootsect.bak" ascii wide nocase
        $ = "bootfont.bin" ascii wide nocase
        $ = "ntuser.dat" ascii wide nocase
        $ = "iconcache.db" ascii wide nocase
        $ = "thumbs.db" ascii wide nocase
        $ = "$recycle.bin" ascii wide nocase
        $ = "autorun.inf" ascii wide nocase
    condition: 4 of them
}

rule target_list : extensions {
    strings:
        $ = "docx" ascii wide nocase fullword
        $ = "xlsx" ascii wide nocase fullword
        $ = "pptx" ascii wide nocase fullword
        $ = "pdf" ascii wide nocase fullword
        $ = "odt" ascii wide nocase fullword
        $ = "rtf" ascii wide nocase fullword
        $ = "jpg" ascii wide nocase fullword
        $ = "psd" ascii wide nocase fullword
        $ = "dwg" ascii wide nocase fullword
        $ = "mp4" ascii wide nocase fullword
        $ = "sql" ascii wide nocase fullword
        $ = "mdb" ascii wide nocase fullword
        $ = "accdb" ascii wide nocase fullword
        $ = "sqlite" ascii wide nocase fullword
        $ = "vmdk" ascii wide nocase fullword
        $ = "pst" ascii wide nocase fullword
        $ = "rar" ascii wide nocase fullword
        $ = "bak" ascii wide nocase fullword
    // Three letters turn up by chance in megabytes of compressed data, so the words must also be close.
    condition:
        8 of them and for any of them : (
            for any i in (1..math.min(#, 50)) : ( with here = @[i] : ( 8 of them in (here..here + 8192) ) )
        )
}

rule locked_suffix : extensions {
    strings: $ = /(%s)?\.(locked|encrypted|crypted|crypt|locky|cerber|wncry)/ ascii wide nocase fullword
    condition: any of them
}
