// Command peak runs a program, and writes its peak resident bytes to a file:
//
//	peak FILE PROGRAM [ARGUMENT...]
//
// A test cannot ask that of its own child once it has ended, because Linux counts
// the parent's memory at the time of the fork.
package main

import (
	"log"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
)

func main() {
	runtime.LockOSThread() // the child dies with the thread that started it
	cmd := exec.Command(os.Args[2], os.Args[3:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); cmd.ProcessState == nil {
		log.Fatal(err)
	}
	kib := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if err := os.WriteFile(os.Args[1], []byte(strconv.Itoa(int(kib)<<10)), 0o600); err != nil {
		log.Fatal(err)
	}
	os.Exit(cmd.ProcessState.ExitCode())
}
