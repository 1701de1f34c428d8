# shellcheck shell=bash
# Finds what a script needs, and installs what is missing on Debian and Ubuntu.
# Source it from the top of the repository.

say() {
    printf '%s\n' "$*" >&2
}

fail() {
    say "error: $*"
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# need_build [PROGRAM...]: Rust, what the C libraries among the dependencies are built with, and PROGRAMs.
need_build() {
    [[ $(uname -s) == Linux ]] || fail "Tanggul builds only on Linux; docs/docker.md runs it in a container"
    need_rust
    need cmake make cc c++ "$@"
}

need_rust() {
    local wanted found
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    if ! has cargo || ! found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || [[ -z $found ]]; then
        fail "Rust $wanted or newer is needed, and none is on PATH; install it with rustup (https://rustup.rs)"
    fi
    if ! printf '%s\n' "$wanted" "$found" | sort --version-sort --check=quiet; then
        fail "Rust $wanted or newer is needed, and this is $found; run: rustup update stable"
    fi
}

# need PROGRAM...: every one is on PATH when this returns. `packages_of` says where each comes from.
need() {
    local program missing=()
    for program; do
        has "$program" || missing+=("$program")
    done
    ((${#missing[@]})) || return 0
    install_programs "${missing[@]}" || exit 1
    for program in "${missing[@]}"; do
        has "$program" || fail "$program is still not on PATH"
    done
}

# Exports CHROMIUM as a browser that runs. Only the browser tests need one, so its lack stops nothing else.
need_chromium() {
    if [[ -n ${CHROMIUM:-} ]]; then
        has "$CHROMIUM" || fail "CHROMIUM names $CHROMIUM, which is not a program"
        return
    fi
    find_chromium && return
    if grep -qsE '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then
        say "Missing: chromium, which Ubuntu ships only as a snap."
        if has snap && as_root snap install chromium; then
            PATH=$PATH:/snap/bin
        fi
    else
        install_programs chromium || true
    fi
    find_chromium || say "warning: the browser tests will fail; install Chromium or Chrome, or name it in CHROMIUM"
}

find_chromium() {
    local program
    # Being on PATH is not enough: Ubuntu's chromium-browser is a stub until the snap is installed.
    for program in chromium chromium-browser google-chrome google-chrome-stable; do
        if "$program" --version &>/dev/null; then
            export CHROMIUM=$program
            return
        fi
    done
    return 1
}

# Exports GRPC_PYTHON as a Python that has grpcio. Only the gRPC tests need one.
need_grpcio() {
    find_grpcio && return
    install_programs python3-grpcio || true
    find_grpcio || say "warning: the gRPC tests will fail; install grpcio, and name its Python in GRPC_PYTHON"
}

find_grpcio() {
    local program
    for program in "${GRPC_PYTHON:-python3}" /usr/bin/python3; do
        if "$program" -c 'import grpc' &>/dev/null; then
            export GRPC_PYTHON=$program
            return
        fi
    done
    return 1
}

# The Debian packages that may hold a program, best first. Most are named after it.
packages_of() {
    case $1 in
        cc | c++) echo build-essential ;;
        redis-cli) echo redis-tools ;;
        h2load) echo nghttp2-client ;;
        luacheck) echo lua-check ;;
        script) echo bsdutils ;;
        varnishd) echo varnish ;;
        certutil) echo libnss3-tools ;;
        dpkg-shlibdeps) echo dpkg-dev ;;
        strip) echo binutils ;;
        systemd-nspawn) echo systemd-container ;;
        nft) echo nftables ;;
        ip) echo iproute2 ;;
        unshare) echo util-linux ;;
        # Debian 12 has it inside the server's package.
        promtool) echo promtool prometheus ;;
        *) echo "$1" ;;
    esac
}

install_programs() {
    local program names=() packages=()
    for program; do
        names+=("$(packages_of "$program" | sed 's/ / or /g')")
    done
    say "Missing: $*"
    say "Debian packages: $(printf '%s\n' "${names[@]}" | sort -u | paste -sd, | sed 's/,/, /g')"
    if ! has apt-get; then
        say "Install them with your system's package manager, and run this again."
        return 1
    fi
    as_root apt-get update -qq || say "warning: the package lists could not all be updated"
    for program; do
        packages+=("$(available_package "$program")")
    done
    install_packages "${packages[@]}"
}

available_package() {
    local package
    for package in $(packages_of "$1"); do
        [[ $(LC_ALL=C apt-cache policy "$package") == *'Candidate: '[0-9]* ]] && break
    done
    echo "$package"
}

# Debian starts a server as soon as it is installed, and at every boot. The scripts start their own,
# so policy-rc.d forbids the first while apt runs, and the second is then turned off.
install_packages() (
    local package policy=/usr/sbin/policy-rc.d new=()
    for package; do
        dpkg -s "$package" &>/dev/null || new+=("$package")
    done
    if [[ ! -e $policy ]]; then
        trap 'as_root rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' | as_root tee "$policy" >/dev/null || exit 1
        as_root chmod 755 "$policy" || exit 1
    fi
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
        apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" >&2 || exit 1
    for package in "${new[@]}"; do
        if has systemctl && [[ -e /lib/systemd/system/$package.service ]]; then
            as_root systemctl disable --quiet "$package" || say "warning: $package may start at the next boot"
        fi
    done
)

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif has sudo; then
        sudo "$@"
    else
        say "error: installing them takes root or sudo"
        return 1
    fi
}
