# Runs a private SSH server on the port $1 of this machine, from the current folder. `ssh -F ssh_config here` signs in.
for key in host_key user_key; do ssh-keygen -q -t ed25519 -N '' -f $key; done
cat >sshd_config <<END
ListenAddress 127.0.0.1:$1
HostKey $PWD/host_key
AuthorizedKeysFile $PWD/user_key.pub
StrictModes no
PidFile none
END
echo "here $(cat host_key.pub)" >known_hosts
cat >ssh_config <<END
HostName 127.0.0.1
Port $1
HostKeyAlias here
IdentityFile $PWD/user_key
UserKnownHostsFile $PWD/known_hosts
END
serve="exec $2 -D -e -f $PWD/sshd_config"
[ "$(id -u)" = 0 ] || eval "$serve"

# As root it needs an account and a folder of its own, which it gets in a private view of the system.
(cat /etc/passwd && echo sshd:x:65533:65534::/run/sshd:/bin/false) >passwd
exec unshare --mount sh -ec "mount --bind passwd /etc/passwd; mount -t tmpfs tmpfs /run; mkdir /run/sshd; $serve"
