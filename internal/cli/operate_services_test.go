//go:build services && unix

package cli

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudformation"

	"github.com/sluice/sluice/internal/testkit/rig"
	"github.com/sluice/sluice/internal/testkit/valkeytest"
)

// stackSite runs the real functions against moto. The commands find them as
// they would on AWS, through a stack's outputs.
func stackSite(t *testing.T) *site {
	s := newSite(t)
	text, err := os.ReadFile(filepath.Join(s.dir, "sluice.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	deployed := rig.Deploy(t, rig.Options{Config: string(text)})
	producer := deployed.Start(rig.Producer)
	deployed.Consume(1)
	deployed.Pump(time.Second)

	outputs := map[string]any{}
	for name, value := range deployed.Outputs {
		outputs[name] = map[string]string{"Value": value}
	}
	outputs["ProducerFunctionName"] = map[string]string{"Value": "function"} // the emulator's name for any
	template, _ := json.Marshal(map[string]any{"Outputs": outputs, "Resources": map[string]any{"Topic": map[string]any{"Type": "AWS::SNS::Topic", "Properties": map[string]any{}}}})
	if _, err := cloudformation.NewFromConfig(deployed.Config).CreateStack(t.Context(), &cloudformation.CreateStackInput{
		StackName: aws.String(rig.StackName), TemplateBody: aws.String(string(template)),
	}); err != nil {
		t.Fatal(err)
	}
	for _, pair := range append(deployed.Env(), "AWS_ENDPOINT_URL_LAMBDA="+producer.URL) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	s.flags = []string{"--stack", rig.StackName}
	s.submit = func(jobs string) {
		if answer, err := producer.Invoke(t.Context(), []byte(jobs)); err != nil {
			t.Fatalf("%v: %s", err, answer)
		}
	}
	return s
}

func TestOperatingAStack(t *testing.T) {
	s := stackSite(t)
	execute(t, "", "status", "--stack", "other").exits(2, `"other"`, "AWS_REGION")
	s.managesABacklog()
	s.managesTheDead()
}

func TestTwoServersOnOneValkeyAdmitExactlyTheLimit(t *testing.T) {
	const (
		limit   = 150
		clients = 16
		each    = 40
	)
	binary := rig.Build(t, "./cmd/sluice")
	store := valkeytest.Start(t)
	p := &project{t: t, dir: t.TempDir()}
	p.write("rules.yaml", rulesFor(limit))
	var servers [2]*daemon
	for i := range servers {
		// With --fail-closed, a store that is slow on a busy machine admits no one.
		cmd := exec.Command(binary, "serve", "--rules", "rules.yaml", "--store", store.URL, "--listen", "127.0.0.1:0", "--fail-closed")
		cmd.Dir = p.dir
		cmd.Stderr = t.Output()
		out, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = cmd.Process.Signal(syscall.SIGTERM)
			if err := cmd.Wait(); err != nil {
				t.Errorf("after SIGTERM: %v", err)
			}
		})
		line, _ := bufio.NewReader(out).ReadString('\n')
		servers[i] = &daemon{t: t, url: strings.TrimSpace(strings.TrimPrefix(line, "listening on "))}
		servers[i].answers(200, "GET", "/v1/check?domain=web&user=ann", "")
	}

	var admitted, refused atomic.Int64
	var load sync.WaitGroup
	for i := range clients {
		load.Go(func() {
			for range each {
				switch status, text := servers[i%2].request("GET", "/v1/check?domain=web&user=ann", ""); status {
				case 200:
					admitted.Add(1)
				case 429:
					refused.Add(1)
				default:
					t.Errorf("got %d %s", status, text)
				}
			}
		})
	}
	load.Wait()
	if got := admitted.Load() + int64(len(servers)); got != limit {
		t.Errorf("admitted %d and refused %d, with a limit of %d", got, refused.Load(), limit)
	}
}
