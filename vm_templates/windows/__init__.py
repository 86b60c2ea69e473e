"""What a Windows template is made from: the ISO, the answer file, the setup disc and the provisioning."""
