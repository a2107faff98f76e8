"""What Linux tells about USB. Nothing here changes a setting."""

from pathlib import Path

USBFS_MEMORY = Path("/sys/module/usbcore/parameters/usbfs_memory_mb")
USB_DEVICES = Path("/sys/bus/usb/devices")
FLIR_VENDOR = "1e10"
NEEDED_MEMORY_MB = 1000


def usb_memory_mb() -> int | None:
    return int(USBFS_MEMORY.read_text()) if USBFS_MEMORY.exists() else None


def usb_memory_advice() -> str | None:
    """The fix, if the kernel's limit is too low for the camera's buffers. A limit of 0 means none."""
    limit = usb_memory_mb()
    if not limit or limit >= NEEDED_MEMORY_MB:
        return None
    return (
        f"Linux limits USB buffers to {limit} MB. Raise that with `echo {NEEDED_MEMORY_MB} | sudo tee {USBFS_MEMORY}`, "
        f"and keep it with the kernel option usbcore.usbfs_memory_mb={NEEDED_MEMORY_MB}."
    )


def flir_link_speeds_mbit() -> list[float]:
    vendors = (vendor for vendor in USB_DEVICES.glob("*/idVendor") if vendor.read_text().strip() == FLIR_VENDOR)
    return [float(vendor.with_name("speed").read_text()) for vendor in vendors]
