"""A real RTSP camera that sees red, for the system's Python. It prints its port."""

import sys

import gi

gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
camera = "videotestsrc is-live=true pattern=red ! video/x-raw,format=I420,width=160,height=120"
factory.set_launch(f"( {camera} ! jpegenc ! rtpjpegpay name=pay0 )")
role = "role, media.factory.access=(boolean)true, media.factory.construct=(boolean)true"
factory.add_role_from_structure(Gst.Structure.new_from_string(role))
token, auth = GstRtspServer.RTSPToken(), GstRtspServer.RTSPAuth()
token.set_string("media.factory.role", "role")
auth.add_basic(GstRtspServer.RTSPAuth.make_basic("me", sys.argv[1]), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service="0")
server.set_auth(auth)
server.get_mount_points().add_factory("/card", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
