//! wgpu's adapters: discrete GPUs first, and software last.

use burn::{
    backend::DispatchDevice,
    tensor::{Device, DeviceKind, DeviceType, wgpu::wgpu},
};
use burnmark_core::{Error, Result, record};
use cubecl::wgpu::WgpuDeviceKind;

/// Bare GPU hosts have a Vulkan driver and often no loader, so the archive can carry one.
fn load_carried_vulkan() -> Option<libloading::Library> {
    const LOADER: &str = "libvulkan.so.1";
    let carried = std::env::current_exe()
        .ok()?
        .parent()?
        .join("../lib")
        .join(LOADER);
    // SAFETY: this is Vulkan's loader, which wgpu is about to load by the same name.
    let load = || unsafe {
        libloading::Library::new(LOADER).or_else(|_| libloading::Library::new(&carried))
    };
    carried.exists().then(load)?.ok()
}

pub(super) fn adapters() -> Result<Vec<DeviceKind>> {
    std::mem::forget(load_carried_vulkan());
    let ranked_kind = |device: Device| {
        let DispatchDevice::Cube(cubecl::Device::Wgpu(device)) = device.as_dispatch() else {
            return None;
        };
        Some(match device.kind {
            WgpuDeviceKind::DiscreteGpu(index) => (0, DeviceKind::DiscreteGpu(index)),
            WgpuDeviceKind::IntegratedGpu(index) => (1, DeviceKind::IntegratedGpu(index)),
            WgpuDeviceKind::VirtualGpu(index) => (2, DeviceKind::VirtualGpu(index)),
            WgpuDeviceKind::Cpu => (3, DeviceKind::Cpu),
            _ => return None,
        })
    };
    let mut ranked: Vec<_> = Device::enumerate(DeviceType::Wgpu)
        .into_iter()
        .filter_map(ranked_kind)
        .collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.dedup();
    if ranked.is_empty() {
        return Err(Error::unavailable(
            "wgpu found no Vulkan or Metal adapter; install your GPU's Vulkan driver (without a GPU, \
             Mesa's lavapipe from mesa-vulkan-drivers), or use --backend cpu",
        ));
    }
    Ok(ranked.into_iter().map(|(_, kind)| kind).collect())
}

/// How many adapters from `first` on are of its kind, so that no rank gets a slower kind.
pub(super) fn count_like(first: usize) -> Result<usize> {
    let adapters = adapters()?;
    let kinds: Vec<_> = adapters
        .iter()
        .skip(first)
        .map(std::mem::discriminant)
        .collect();
    Ok(kinds.iter().take_while(|&kind| *kind == kinds[0]).count())
}

pub(super) fn has_real_gpu() -> bool {
    adapters().is_ok_and(|adapters| adapters[0] != DeviceKind::Cpu)
}

pub(super) fn open(index: usize) -> Result<(Device, record::Device)> {
    let options = Device::wgpu_options().device_kind(adapters()?.swap_remove(index));
    let (device, setup) = options.init_with_setup().map_err(|cause| {
        Error::unavailable(format!(
            "wgpu could not open its adapter ({cause}); update the GPU's driver, or use --backend cpu"
        ))
    })?;
    let adapter = setup.adapter.get_info();
    let driver = format!("{} {}", adapter.driver, adapter.driver_info);
    let description = record::Device {
        engine: "burn-wgpu".into(),
        software: adapter.device_type == wgpu::DeviceType::Cpu,
        name: adapter.name,
        driver: Some(driver.trim().to_string()).filter(|driver| !driver.is_empty()),
        graphics_api: Some(adapter.backend.to_string()),
        ..Default::default()
    };
    Ok((device, description))
}
