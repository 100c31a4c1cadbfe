"""What `import torchvision` finds in a child of a process that called `install_aliases`."""

from nn.torchlike.aliases import replace_stub

replace_stub(__name__)
