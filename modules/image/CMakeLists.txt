add_module(image ${parts_dir}/images jpeg.c module.c png.c vouch.c)
target_link_libraries(image PRIVATE JPEG::JPEG PNG::PNG)
set_target_properties(image PROPERTIES OUTPUT_NAME cpu INSTALL_RPATH "$ORIGIN/../deps")
install(TARGETS image DESTINATION lib/plumb/images)
