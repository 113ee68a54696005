package programs

import (
	"os"
	"os/exec"
)

// Tether ties servers to this process: they are killed, and the folder is removed, on Close or when this
// process ends, even by SIGKILL or a test timeout.
type Tether struct {
	// Dir is a temporary folder for the servers' files.
	Dir      string
	lifeline *os.File
}

// Command is exec.Command for a program on the tether. The caller starts it, and waits for it after Close.
func (t *Tether) Command(program string, args ...string) (*exec.Cmd, error) {
	path, err := t.Launcher(program)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	ownGroup(cmd)
	return cmd, nil
}

// Close has the servers killed, without waiting for their end, and removes the folder. It may be repeated.
func (t *Tether) Close() {
	_ = t.lifeline.Close()
	_ = os.RemoveAll(t.Dir) // what a dying server still writes is removed by its watchdog
}
