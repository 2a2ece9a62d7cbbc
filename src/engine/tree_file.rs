//! `TreeFile`: when the tree is saved and loaded. A job borrows the search context, as a search does.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::channel::{EngineMessage, MessageSender};
use super::context::SearchContext;
use super::{Engine, EngineEvent, Options};
use crate::search::{NetworkId, SearchParams};
use crate::util::sync::catch_panic;
use crate::util::text::hex;

/// How long a closing engine waits for a search to let go of the tree.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TreeAction {
    Save,
    Load,
    /// As `Load`, but a file that is not there yet is no error.
    AutoLoad,
}

#[derive(Default)]
pub struct TreeJobs {
    pending: VecDeque<(TreeAction, PathBuf)>,
    /// Whether one has the search context.
    pub is_running: bool,
    /// Whether the tree has visits that no file has.
    pub is_dirty: bool,
    /// When the first search since the last attempt to save began.
    unsaved_since: Option<Instant>,
    /// What `AutoLoad` was last for: the context's generation, the file and the parameters.
    auto_loaded: Option<(u64, PathBuf, SearchParams)>,
}

impl TreeJobs {
    pub fn push(&mut self, action: TreeAction, path: PathBuf) {
        let job = (action, path);
        if self.pending.back() != Some(&job) {
            self.pending.push_back(job);
        }
    }

    pub fn search_started(&mut self, now: Instant) {
        self.is_dirty = true;
        self.unsaved_since.get_or_insert(now);
    }

    pub fn next_auto_save(&self, options: &Options) -> Option<Instant> {
        Some(self.unsaved_since? + options.auto_save()?.1)
    }
}

impl Engine {
    /// Queues the jobs that `AutoSaveMinutes` asks for, and starts the next one if it can.
    pub(super) fn run_tree_jobs(&mut self, now: Instant) {
        let jobs = &mut self.tree_jobs;
        if let Some((path, _)) = self.options.auto_save().filter(|_| self.quit.is_none()) {
            let wanted = (
                self.loader.generation(),
                path.clone(),
                self.options.search_params(),
            );
            if self.loader.is_ready() && jobs.auto_loaded.as_ref() != Some(&wanted) {
                jobs.auto_loaded = Some(wanted);
                jobs.push(TreeAction::AutoLoad, path.clone());
            }
            if jobs
                .next_auto_save(&self.options)
                .is_some_and(|due| now >= due)
            {
                jobs.push(TreeAction::Save, path.clone());
            }
        }
        let Some(&(action, _)) = jobs.pending.front() else {
            return;
        };
        self.loader.load();
        let is_interruptible = !self.watchdog.is_on_fallback;
        if self.loader.has_failed() {
            jobs.pending.clear();
            jobs.unsaved_since = None;
            self.events.push(EngineEvent::Error(
                "TreeFile is of no use without a network".into(),
            ));
        } else if let Some(context) = self.loader.is_ready().then(|| self.loader.lend()).flatten() {
            let (_, path) = jobs.pending.pop_front().expect("there is a first");
            jobs.is_running = true;
            jobs.unsaved_since.take_if(|_| action == TreeAction::Save);
            context.use_file(action, path, &self.options, self.sender.clone());
        } else if let Some(active) = self
            .active
            .as_mut()
            .filter(|it| is_interruptible && !it.is_timed())
        {
            active.pause();
        }
    }

    /// Ends any search, and waits until the tree is saved, if that was asked for.
    pub fn close(&mut self, now: Instant) -> Vec<EngineEvent> {
        self.active = None;
        self.quit.get_or_insert(now);
        let jobs = &mut self.tree_jobs;
        jobs.pending
            .retain(|&(action, _)| action == TreeAction::Save);
        if std::mem::take(&mut jobs.is_dirty)
            && let Some((path, _)) = self.options.auto_save()
        {
            jobs.push(TreeAction::Save, path.clone());
        }
        loop {
            self.run_tree_jobs(now);
            let timeout = match &self.tree_jobs {
                jobs if jobs.is_running => Duration::MAX,
                jobs if jobs.pending.is_empty() => return std::mem::take(&mut self.events),
                _ => CLOSING_TIMEOUT,
            };
            match self.inbox.recv_timeout(timeout) {
                Ok(message) => self.receive(message),
                Err(_) => {
                    self.tree_jobs.pending.clear();
                    self.events.push(EngineEvent::Error(
                        "cannot save the tree: the device does not answer".into(),
                    ));
                }
            }
        }
    }
}

impl SearchContext {
    /// Does a job on a new thread, which sends the context back with what there is to tell.
    fn use_file(
        mut self: Box<Self>,
        action: TreeAction,
        path: PathBuf,
        options: &Options,
        sender: MessageSender,
    ) {
        let network = NetworkId {
            name: self.network.name.clone(),
            sha256: hex(&self.network.sha256),
            heads: options.backend.head_flags(),
        };
        let params = options.search_params();
        self.can_resume &= action == TreeAction::Save;
        thread::spawn(move || {
            let result = catch_panic(|| {
                self.evaluator.verify();
                anyhow::ensure!(
                    !self.has_faulted(),
                    "a device has failed since the last search"
                );
                match action {
                    TreeAction::Save => self.searcher.save(&path, &network).map(Some),
                    TreeAction::AutoLoad if !path.exists() => Ok(None),
                    _ => self.searcher.load(&path, &network, params),
                }
            });
            let has_saved = action == TreeAction::Save && result.is_ok();
            let name = path.display();
            let event = match (action, result) {
                (TreeAction::Save, Err(error)) => Some(EngineEvent::Error(format!(
                    "cannot save the tree in {name}, which is unchanged: {error:#}"
                ))),
                (_, Err(error)) => Some(EngineEvent::Error(format!(
                    "cannot load the tree in {name}: {error:#}"
                ))),
                (TreeAction::AutoLoad, Ok(None)) => None,
                (_, Ok(None)) => Some(EngineEvent::Status(format!(
                    "the tree in {name} is loaded already"
                ))),
                (_, Ok(Some(trees))) => {
                    let text = match action {
                        TreeAction::Save => format!("saved {} visits in {name}", trees.visits),
                        _ => format!("loaded {} visits from {name}", trees.visits),
                    };
                    Some(match trees.is_pruned {
                        true if action == TreeAction::Save => EngineEvent::Warning(format!(
                            "{text}; Hash has no room for all that the file held, so a copy is \
                             kept with \"unpruned\" added to its name"
                        )),
                        true => EngineEvent::Warning(
                            text + ", without the smallest branches, for which Hash has no room",
                        ),
                        false => EngineEvent::Status(text),
                    })
                }
            };
            sender.send(EngineMessage::TreeJobDone {
                context: self,
                event,
                has_saved,
            });
        });
    }
}
