//! `shmspill run`.

use crate::mistakes::{self, SettingProblem};
use crate::output::shown;
use crate::preload::Preload;
use crate::{binary, library};
use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgMatches, Args, FromArgMatches};
use spill::keeper::step_end;
use spill::policy::settings::{VARIABLES, Variable};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// The settings, and the command to run with them.
#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The options that were given, each as the variable that it sets and its value.
struct Options(Vec<(&'static str, OsString)>);

fn option(variable: &'static Variable) -> Arg {
    let check = |value: OsString| {
        if variable.reads(value.as_bytes()) { Ok(value) } else { Err(format!("use {}", variable.accepts)) }
    };
    let default = if variable.default.is_empty() { "none" } else { variable.default };
    Arg::new(variable.name())
        .long(variable.name().trim_start_matches("SHMSPILL_").to_lowercase().replace('_', "-"))
        .value_name("VALUE")
        .value_parser(OsStringValueParser::new().try_map(check))
        .help(format!("{}\nSets {}: {} [default: {default}]", variable.meaning, variable.name(), variable.accepts))
}

impl Args for Options {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(VARIABLES.iter().map(option))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_one::<OsString>(name)?.clone()));
        Ok(Self(VARIABLES.iter().map(Variable::name).filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

/// The file that `exec` will run.
fn find_program(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_executable = |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_executable)
}

fn warn_if_it_bypasses_the_library(program: &Path) {
    let why = if binary::is_static(program) {
        "is static, and cannot load the library"
    } else if binary::is_go(program) {
        "is a Go program, and makes its own system calls, which bypass the library"
    } else {
        return;
    };
    eprintln!("shmspill: {} {why}. The programs that it starts can still use it", shown(program));
}

/// Replaces this process with the command. Returns only if that could not be started.
pub fn run(Arguments { options, command }: Arguments) -> Result<ExitCode> {
    let preload = Preload::read();
    let value = preload.with_library(library::path)?;
    for entry in &preload.unloadable {
        eprintln!("shmspill: LD_PRELOAD has {}, which cannot be loaded; using {}", shown(entry), shown(&value));
    }
    for SettingProblem { message, remedy, .. } in mistakes::in_environment(&options.0) {
        eprintln!("shmspill: {message}; {remedy}");
    }
    if let Some(program) = find_program(&command[0]).map(binary::interpreter_or_itself) {
        warn_if_it_bypasses_the_library(&program);
    }
    let mut job = Command::new(&command[0]);
    // Under Slurm, tell the keeper which process is the job: the task that Slurm started may lack the library.
    if env::var_os(step_end::TASK.to_str()?).is_some() {
        job.env(step_end::COMMAND.to_str()?, std::process::id().to_string());
    }
    let error = job.args(&command[1..]).envs(options.0).env("LD_PRELOAD", value).exec();
    eprintln!("shmspill: cannot run {}: {error}", shown(&command[0]));
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}
