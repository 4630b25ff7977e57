//go:build services

package e2e

import (
	"bytes"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/cli/strictapi"
	"github.com/sluice/sluice/internal/testkit/rig"
)

// This follows docs/local.md, with moto and Lambda's emulator in place of Docker and SAM.
func TestLocalWorkWithTheSampleEvents(t *testing.T) {
	t.Parallel()
	binary := rig.Build(t, "cmd/sluice")
	sluice := func(env []string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, append([]string{"local"}, args...)...)
		cmd.Env = append([]string{"AWS_EC2_METADATA_DISABLED=true"}, env...)
		return cmd
	}
	for _, command := range []string{"up", "poll"} {
		cmd := sluice(nil, command)
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 2 || !bytes.Contains(out, []byte("AWS_ENDPOINT_URL")) {
			t.Fatalf("local %s without an emulator: exit %d, %s", command, cmd.ProcessState.ExitCode(), out)
		}
	}

	api := strictapi.New(strictapi.Options{})
	server := httptest.NewServer(api)
	t.Cleanup(server.Close)
	sample := func(name string) string {
		text, err := os.ReadFile(filepath.Join(rig.Root(t), name))
		must(t, err)
		return string(text)
	}
	s := rig.Bare(t, rig.Options{Config: strings.ReplaceAll(roomyConfig, "API_URL", server.URL)})
	first, err := sluice(s.Env(), "up").Output()
	must(t, err)
	if again, err := sluice(s.Env(), "up").Output(); err != nil || !bytes.Equal(again, first) {
		t.Fatalf("local up printed %s, and then %s with error %v", first, again, err)
	}
	s.SetEnv(append(strings.Fields(string(first)), "SLUICE_BUCKET=", "AWS_SAM_LOCAL=true")...)

	producer := s.Start(rig.Producer)
	consumer := s.Start(rig.Consumer)
	pump := s.Start(rig.Pump)
	for _, name := range []string{"job", "jobs", "url-request"} {
		producer.Send(t, sample("testdata/sam/"+name+".json"))
	}
	consumer.Send(t, sample("testdata/sam/batch.json"))
	s.Start(rig.Pump).Send(t, sample("testdata/sam/schedule.json"))

	poll := sluice(s.Env(), "poll", "--endpoint", consumer.URL, "--function", "function", "--pump-endpoint", pump.URL, "--pump-function", "function")
	must(t, poll.Start())
	rig.Eventually(t, "the six sample jobs' calls", func() bool { return len(api.Report().Calls) == 6 })
	rig.Eventually(t, "the first job's result", func() bool {
		return gjson.GetBytes(producer.Send(t, sample("testdata/sam/get.json")), "state").Str == "succeeded"
	})
	rig.Eventually(t, "a run of the pump", func() bool { return len(logged("Backlog", pump)) > 0 })
	must(t, poll.Process.Signal(os.Interrupt))
	must(t, poll.Wait())
}
