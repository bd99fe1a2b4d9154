"""A public key whose private half was thrown away, and what `ssh-keygen -l -E md5` says of it."""

PUBLIC_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKrWM3RxBPuU2jTVVv0XAZvn6X+UkqepGhtC0tEWW9r+ me"
FINGERPRINT = "7a:15:a2:ee:f0:e4:9e:72:92:07:f2:ff:93:c1:af:a3"
