<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<!-- Made up for the tests. Neither the order here nor the device minors are PCI order. -->
<nvidia_smi_log>
	<driver_version>550.54.15</driver_version>
	<attached_gpus>4</attached_gpus>
	<gpu id="00000000:AF:00.0">
		<product_name>Tesla T4</product_name>
		<uuid>GPU-dddddddd-0000-4000-8000-000000000003</uuid>
		<minor_number>0</minor_number>
		<fb_memory_usage><total>15360 MiB</total></fb_memory_usage>
	</gpu>
	<gpu id="00000000:1A:00.0">
		<product_name>Tesla T4</product_name>
		<uuid>GPU-aaaaaaaa-0000-4000-8000-000000000000</uuid>
		<minor_number>2</minor_number>
		<fb_memory_usage><total>15360 MiB</total></fb_memory_usage>
	</gpu>
	<gpu id="00000000:86:00.0">
		<product_name>Tesla T4</product_name>
		<uuid>GPU-cccccccc-0000-4000-8000-000000000002</uuid>
		<minor_number>1</minor_number>
		<fb_memory_usage><total>15360 MiB</total></fb_memory_usage>
	</gpu>
	<gpu id="00000000:3B:00.0">
		<product_name>Tesla T4</product_name>
		<uuid>GPU-bbbbbbbb-0000-4000-8000-000000000001</uuid>
		<minor_number>3</minor_number>
		<fb_memory_usage><total>15360 MiB</total></fb_memory_usage>
	</gpu>
</nvidia_smi_log>
