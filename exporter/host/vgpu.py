"""Tells a vGPU from a whole GPU. A guest sees the card's own device id, with a subsystem id for the vGPU type.

The ids are those that NVIDIA's 595 driver knows, which begin with Turing.
"""

from exporter.host.facts import PciDevice

_SUBSYSTEMS = {
    0x1E37: "1347-1349 136a-136c 13a4-13a9 180d 1820",
    0x1EB8: "1309-1315 1345 1367-1369 1375 139a-139b",
    0x20B0: "146f-1479 160c 1840",
    0x20B2: "1523-152e 160d 1841",
    0x20B5: "1591-159c 160f 183e",
    0x20B7: "1589-1590 1610 183c",
    0x20F1: "1493-149d 160e 183d",
    0x20F3: "17b2-17be 1842",
    0x20F5: "17bf-17cb 183f",
    0x20F6: "17cc-17d7 1843",
    0x2230: "14fa-151a 2203",
    0x2231: "1562-157c 2205",
    0x2233: "165c-1676 2204",
    0x2235: "14d5-14ee 14f3-14f9 1684-1688 16e7 2206",
    0x2236: "14b6-14cb 14d0-14d4 167e-1680 16e8 2207",
    0x2237: "155a-1561 162a-163b 1810-1811",
    0x2238: "16a3-16b9 16e6 2208",
    0x2321: "1853-1860",
    0x2322: "17e2-17ef 1845",
    0x2324: "18d5-18e3",
    0x2329: "2028-2035 2047-2048",
    0x232C: "2108-2117",
    0x2330: "187a-1888",
    0x2331: "16d3-16de 1798 17f0 1844",
    0x2335: "206e-207b 207e-207f",
    0x2337: "18f2-18fd",
    0x2339: "18e4-18f1",
    0x233A: "1861-186e",
    0x233B: "2081-2090",
    0x2342: "18c2-18c9",
    0x2348: "20c2-20c9",
    0x25B6: "159d-159f 1600-160b 1646-1657 2209-220a",
    0x26B1: "1708-172e 21fa",
    0x26B2: "1821-1838 21fc",
    0x26B3: "1958-197e 21fb",
    0x26B5: "176d-1793 1818 181a 21fd",
    0x26B8: "174e-176c 181c 181e 21ff",
    0x26B9: "1889-18b1 21fe",
    0x26BA: "1909-1931 2200",
    0x27B6: "1938-1956 2202",
    0x27B8: "172f-174d 2201",
    0x2901: "21d7-21dd 21ea",
    0x2941: "20cb-20d2",
    0x2BB5: "2160-21a7 21ae-21c7 21f8-21f9",
    0x2BB9: "2233-2236 2243-2246 226c-226f 22ee-22ef",
    0x3182: "22cb-22d2",
}


def is_vgpu(gpu: PciDevice) -> bool:
    for span in _SUBSYSTEMS.get(gpu.device, "").split():
        ends = span.split("-")
        if int(ends[0], 16) <= gpu.subsystem_device <= int(ends[-1], 16):
            return True
    return False
