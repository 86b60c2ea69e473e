"""A template's libvirt domain. Paths are those inside a slot's box, the same in every slot."""

from typing import Literal

from vm_templates.template import DISK, INITRD, KERNEL, Machine

Accelerator = Literal["kvm", "tcg"]

TEMPLATE_FOLDER = "/template"
SAVED_FOLDER = "/saved"
SLOT_FOLDER = "/slot"
OVERLAY = "overlay.qcow2"
QEMU_FILES = (DISK, KERNEL, INITRD)
"""All that QEMU sees of a template."""
SSH_PORT = 2222


def domain_xml(machine: Machine, accelerator: Accelerator) -> str:
    # Under emulation, newer CPU models oops the guest's kernel when Wine starts.
    emulated = "<cpu mode='custom' check='none'><model fallback='allow'>Westmere</model></cpu>"
    # User networking reaches what QEMU does: the box's own namespace. libvirt has no element for `hostfwd`.
    network = f"user,id=lan,ipv6=off,hostfwd=tcp:127.0.0.1:{SSH_PORT}-10.0.2.15:22"
    return f"""\
<domain type='{"kvm" if accelerator == "kvm" else "qemu"}' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>guest</name>
  <uuid>5d1f0c1e-7a52-4b83-9c64-3e8a2b9d4f70</uuid>
  <memory unit='MiB'>{machine.memory_mb}</memory>
  <vcpu>{machine.vcpus}</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
    <kernel>{TEMPLATE_FOLDER}/{KERNEL}</kernel>
    <initrd>{TEMPLATE_FOLDER}/{INITRD}</initrd>
    <cmdline>root=/dev/vda rw init=/sbin/trapline-init net.ifnames=0 quiet panic=-1 mitigations=off \
init_on_alloc=0 tsc=reliable</cmdline>
  </os>
  <features><acpi/><apic/></features>
  {"<cpu mode='host-passthrough'/>" if accelerator == "kvm" else emulated}
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' cache='unsafe'/>
      <source file='{SLOT_FOLDER}/{OVERLAY}'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <controller type='usb' model='none'/>
    <input type='tablet' bus='virtio'/>
    <graphics type='vnc'><listen type='none'/></graphics>
    <video><model type='vga' vram='4096'><resolution x='1024' y='768'/></model></video>
    <memballoon model='none'/>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-netdev'/><qemu:arg value='{network}'/>
    <qemu:arg value='-device'/><qemu:arg value='virtio-net-pci,netdev=lan,addr=0x10,romfile='/>
  </qemu:commandline>
</domain>
"""
