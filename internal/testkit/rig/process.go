//go:build unix

package rig

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"
)

// maxWait is how long anything may take on a busy machine.
const maxWait = 2 * time.Minute

// Eventually waits until condition holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	start := time.Now()
	for !condition() {
		waited := time.Since(start)
		if waited > maxWait {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(min(waited/10+5*time.Millisecond, 500*time.Millisecond))
	}
}

// A process is a program with its children, and all that they have printed.
type process struct {
	stop   func()
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) printed() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// serve starts cmd, waits until it listens on address, and stops it with the test.
func serve(t testing.TB, cmd *exec.Cmd, address string) *process {
	t.Helper()
	p := &process{exited: make(chan struct{})}
	cmd.Stdout = p
	cmd.Stderr = p
	cmd.WaitDelay = time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v (.ci/run shows how to install it)", err)
	}
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	p.stop = sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		<-p.exited
	})
	t.Cleanup(p.stop)
	Eventually(t, cmd.Path+" to listen", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s stopped:\n%s", cmd.Path, p.printed())
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return p
}

var ports struct {
	sync.Mutex
	used int
}

// freeAddress returns a loopback address for a program that cannot choose its
// own. The port is below those that the kernel hands out, so no outgoing
// connection takes it in the meantime.
func freeAddress(t testing.TB) string {
	const (
		first      = 12_000
		count      = 20_000
		perProcess = 100
	)
	ports.Lock()
	defer ports.Unlock()
	for range count {
		ports.used++
		port := first + (os.Getpid()*perProcess+ports.used)%count
		address := "127.0.0.1:" + strconv.Itoa(port)
		l, err := net.Listen("tcp", address)
		if err == nil && l.Close() == nil {
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}
