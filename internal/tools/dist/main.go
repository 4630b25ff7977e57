// Dist builds what a release ships into dist/: the command for each system, the
// functions' zips, and their checksums. Run it from the module's root.
package main

import (
	"archive/zip"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

const (
	folder         = "dist"
	defaultSystems = "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64"
)

func main() {
	version := flag.String("version", "dev", "what --version prints")
	systems := flag.String("systems", defaultSystems, "systems to build the command for")
	flag.Parse()
	log.SetFlags(0)

	if err := build(strings.Fields(*systems), *version); err != nil {
		log.Fatal("dist: ", err)
	}
}

func build(systems []string, version string) error {
	if err := errors.Join(os.RemoveAll(folder), os.Mkdir(folder, 0o755)); err != nil {
		return err
	}
	for _, system := range systems {
		if err := buildCommand(system, version); err != nil {
			return err
		}
	}
	for _, function := range []string{"Producer", "Consumer", "Pump"} {
		if err := buildFunction(function); err != nil {
			return err
		}
	}
	return writeChecksums()
}

// buildCommand builds the command for a system such as "linux/amd64".
func buildCommand(system, version string) error {
	goos, goarch, _ := strings.Cut(system, "/")
	name := "sluice-" + goos + "-" + goarch
	if goos == "windows" {
		name += ".exe"
	}
	env := []string{"GOOS=" + goos, "GOARCH=" + goarch, "CGO_ENABLED=0"}
	ldflags := "-s -w -X github.com/sluice/sluice/internal/cli.Version=" + version
	output := filepath.Join(folder, name)
	return run(env, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags", ldflags, "-o", output, "./cmd/sluice")
}

// buildFunction zips what "sam build" would make of a function.
func buildFunction(name string) error {
	artifacts, err := os.MkdirTemp("", "sluice-dist-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(artifacts)
	if err := run([]string{"ARTIFACTS_DIR=" + artifacts}, "make", "--silent", "build-"+name+"Function"); err != nil {
		return err
	}

	file, err := os.Create(filepath.Join(folder, strings.ToLower(name)+".zip"))
	if err != nil {
		return err
	}
	archive := zip.NewWriter(file)
	return errors.Join(archive.AddFS(os.DirFS(artifacts)), archive.Close(), file.Close())
}

func writeChecksums() error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var sums []byte
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), entry.Name())
	}
	fmt.Print(string(sums))
	return os.WriteFile(filepath.Join(folder, "SHA256SUMS"), sums, 0o644)
}

func run(env []string, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s %s: %w", program, strings.Join(args, " "), err)
	}
	return nil
}
