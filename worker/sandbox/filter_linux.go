package sandbox

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data.
const (
	callOffset     = 0
	archOffset     = 4
	argumentOffset = 16
)

// x32Calls is where amd64's second table of system calls starts.
const x32Calls = 0x40000000

// filter refuses what namespaces do not confine: sockets to a virtual machine's
// host, which ignore network namespaces. A hardened sandbox also loses the
// ways around that rule, and the calls behind most kernel exploits.
func filter(hardened bool) error {
	arch, known := map[string]uint32{
		"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64,
		"ppc64le": unix.AUDIT_ARCH_PPC64LE, "loong64": unix.AUDIT_ARCH_LOONGARCH64, "s390x": unix.AUDIT_ARCH_S390X,
		"386": unix.AUDIT_ARCH_I386, "arm": unix.AUDIT_ARCH_ARM,
	}[runtime.GOARCH]
	if !known {
		return fmt.Errorf("no system call filter is known for %s", runtime.GOARCH)
	}
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	skip := func(test uint16, k uint32, ifTrue, ifFalse uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: k, Jt: ifTrue, Jf: ifFalse}
	}
	answer := func(k uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: k} }
	allow, absent := answer(unix.SECCOMP_RET_ALLOW), answer(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS))

	foreign := allow
	if hardened {
		foreign = absent
	}
	program := []unix.SockFilter{load(archOffset), skip(unix.BPF_JEQ, arch, 1, 0), foreign, load(callOffset)}
	if hardened {
		program = append(program, skip(unix.BPF_JGE, x32Calls, 0, 1), absent)
		for _, call := range []uint32{
			unix.SYS_IO_URING_SETUP, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
			unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SYSLOG,
		} {
			program = append(program, skip(unix.BPF_JEQ, call, 0, 1), absent)
		}
	}
	family := uint32(argumentOffset)
	if binary.NativeEndian.Uint16([]byte{0, 1}) == 1 { // the low half comes second
		family += 4
	}
	program = append(program,
		skip(unix.BPF_JEQ, unix.SYS_SOCKET, 0, 3), load(family), skip(unix.BPF_JEQ, unix.AF_VSOCK, 0, 1),
		answer(unix.SECCOMP_RET_ERRNO|uint32(unix.EPERM)), allow)

	// Without the flag, older kernels slow every filtered process with speculation barriers.
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
		uintptr(unsafe.Pointer(&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})))
	if errno != 0 {
		return fmt.Errorf("filter system calls: %w", errno)
	}
	return nil
}
