package limiter_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEachPackageLinksOnlyItsOwnClient(t *testing.T) {
	const (
		aws    = "github.com/aws/"
		valkey = "github.com/valkey-io/"
		yaml   = "github.com/goccy/go-yaml"
	)
	for pkg, own := range map[string]string{".": "", "./httplimit": "", "./redisstore": valkey, "./dynamostore": aws, "./preset": yaml} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		must(t, err)
		for _, client := range []string{aws, valkey, yaml, "go.etcd.io/bbolt"} {
			if linked := strings.Contains(string(deps), client); linked != (client == own) {
				t.Errorf("%s links %s: %t", pkg, client, linked)
			}
		}
	}
}
