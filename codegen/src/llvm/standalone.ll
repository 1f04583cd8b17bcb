; What an exported kernel brings along in place of daphne: scratch space and a small pool of threads.
; It is LLVM IR so that exporting needs no C compiler. `export.rs` adds @pool.seats and @pool.pause.
;
; The pool works as `runtime/src/cpu/threads.rs` explains. The caller waits only for seats that were taken,
; so a worker that is asleep, has no core or was lost in a fork costs time, but never the result.
; The C library's types and constants below are the same on x86-64 and AArch64.

%Seat = type {
  i64,          ; 0: its state: 0 if idle, 1 if offered, 2 if taken
  ptr, ptr,     ; 1, 2: the task function and its frame
  i64, i64,     ; 3, 4: the tasks of its block that nobody has begun
  i64,          ; 5: how many seats to look at for more
  [10 x i64],
  i64,          ; 7: whether its worker is asleep. This starts another cache line.
  [4 x i64],    ; 8: the sem_t that it sleeps on
  [11 x i64]
}

; Spins so far; and in nanoseconds, the start and the last yield.
%Wait = type { i64, i64, i64 }

@pool.busy = internal global i32 0, align 128
@pool.scratch = internal global ptr null
@pool.has_started = internal global i1 false
@pool.wanted = internal global i64 0             ; the workers of the launch that last woke one
@pool.callers_core = internal global i32 -1       ; at that time
@pool.brief_task = internal global ptr null      ; of the last launch that found a sleeper, if that was brief
@pool.brief_end = internal global i64 0

@pool.patience_ns = internal constant i64 300000
@pool.brief_ns = internal constant i64 40000
@pool.between_yields_ns = internal constant i64 50000

declare i32 @daphne_run(ptr, ptr, ptr, ptr, ptr)
declare i64 @daphne_scratch_bytes(ptr)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sigfillset(ptr)
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_post(ptr)
declare i32 @sem_wait(ptr)
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @sched_getcpu()
declare i32 @sched_setaffinity(i32, i64, ptr)
declare i32 @sched_yield()

; One caller at a time gets the pool and its scratch space. Others run alone, on their own.
define i32 @standalone.call(ptr %buffers, ptr %sizes) {
  %was_busy = atomicrmw xchg ptr @pool.busy, i32 1 acquire
  %is_free = icmp eq i32 %was_busy, 0
  br i1 %is_free, label %pooled, label %alone
pooled:
  %pooled_status = call i32 @standalone.run(ptr %buffers, ptr %sizes, ptr @pool.scratch, ptr @pool.parallel_for)
  store atomic i32 0, ptr @pool.busy release, align 4
  ret i32 %pooled_status
alone:
  %own = alloca ptr
  store ptr null, ptr %own
  %status = call i32 @standalone.run(ptr %buffers, ptr %sizes, ptr %own, ptr @standalone.serial_for)
  %scratch = load ptr, ptr %own
  call void @free(ptr %scratch)
  ret i32 %status
}

; Allocates the scratch space into %slot unless it is there. Returns -1 if there is no memory.
define internal i32 @standalone.run(ptr %buffers, ptr %sizes, ptr %slot, ptr %parallel_for) {
entry:
  %kept = load ptr, ptr %slot
  %is_missing = icmp eq ptr %kept, null
  br i1 %is_missing, label %allocate, label %run
allocate:
  %bytes = call i64 @daphne_scratch_bytes(ptr %sizes)
  %not_empty = add i64 %bytes, 128
  %new = call ptr @aligned_alloc(i64 128, i64 %not_empty)
  store ptr %new, ptr %slot
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %refuse, label %run
refuse:
  ret i32 -1
run:
  %scratch = phi ptr [ %kept, %entry ], [ %new, %allocate ]
  %check = call i32 @daphne_run(ptr %buffers, ptr %sizes, ptr %scratch, ptr %parallel_for, ptr null)
  %status = add i32 %check, 1
  ret i32 %status
}

define internal void @standalone.serial_for(ptr %pool, i64 %tasks, i64 %workers, ptr %task, ptr %frame) {
entry:
  br label %loop
loop:
  %number = phi i64 [ 0, %entry ], [ %next, %loop ]
  call void %task(ptr %frame, i64 %number, i64 0)
  %next = add i64 %number, 1
  %more = icmp slt i64 %next, %tasks
  br i1 %more, label %loop, label %done
done:
  ret void
}

define internal void @pool.parallel_for(ptr %pool, i64 %tasks, i64 %threads, ptr %task, ptr %frame) {
entry:
  %workers = call i64 @llvm.smin.i64(i64 %tasks, i64 %threads)
  %is_shared = icmp sgt i64 %workers, 1
  br i1 %is_shared, label %shared, label %alone
alone:
  call void @standalone.serial_for(ptr null, i64 %tasks, i64 1, ptr %task, ptr %frame)
  ret void
shared:
  %has_started = load i1, ptr @pool.has_started
  br i1 %has_started, label %offer, label %start
start:
  call void @pool.start(i64 %threads)
  br label %offer
offer:
  call void @pool.offer(i64 %tasks, i64 %workers, ptr %task, ptr %frame)
  ; Either a worker that is falling asleep sees its offer, or this sees it asleep.
  fence seq_cst
  %sleeper = call ptr @pool.first_sleeper(i64 %workers)
  %all_awake = icmp eq ptr %sleeper, null
  br i1 %all_awake, label %warm, label %cold
warm:
  call void @pool.finish(i64 %workers, ptr %task, ptr %frame)
  ret void
cold:
  ; Waking costs more than it gains for a brief launch that comes alone.
  %now = call i64 @pool.now()
  %brief_task = load ptr, ptr @pool.brief_task
  %brief_end = load i64, ptr @pool.brief_end
  %patience = load i64, ptr @pool.patience_ns
  %gap = sub i64 %now, %brief_end
  %was_brief = icmp eq ptr %brief_task, %task
  %is_lone = icmp sgt i64 %gap, %patience
  %lets_sleep = and i1 %was_brief, %is_lone
  br i1 %lets_sleep, label %timed, label %wake
wake:
  store atomic i64 %workers, ptr @pool.wanted monotonic, align 8
  call void @pool.note_core()
  call void @pool.wake_one()
  br label %timed
timed:
  %begin = call i64 @pool.now()
  call void @pool.finish(i64 %workers, ptr %task, ptr %frame)
  %end = call i64 @pool.now()
  %duration = sub i64 %end, %begin
  %brief = load i64, ptr @pool.brief_ns
  %is_brief = icmp slt i64 %duration, %brief
  %remembered = select i1 %is_brief, ptr %task, ptr null
  store ptr %remembered, ptr @pool.brief_task
  store i64 %end, ptr @pool.brief_end
  ret void
}

; Lays the job and a block on every seat, and only then offers them, since a worker may look at any.
define internal void @pool.offer(i64 %tasks, i64 %workers, ptr %task, ptr %frame) alwaysinline {
entry:
  %has_spare = icmp sgt i64 %tasks, %workers
  %to_search = select i1 %has_spare, i64 %workers, i64 0
  br label %lay
lay:
  %worker = phi i64 [ 0, %entry ], [ %laid, %lay ]
  %first = phi i64 [ 0, %entry ], [ %end, %lay ]
  %laid = add i64 %worker, 1
  %share = mul i64 %laid, %tasks
  %end = udiv i64 %share, %workers
  %task_field = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 1
  %frame_field = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 2
  %next_field = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 3
  %end_field = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 4
  %search_field = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 5
  store ptr %task, ptr %task_field
  store atomic ptr %frame, ptr %frame_field monotonic, align 8
  store atomic i64 %first, ptr %next_field monotonic, align 8
  store i64 %end, ptr %end_field
  store i64 %to_search, ptr %search_field
  %more_to_lay = icmp slt i64 %laid, %workers
  br i1 %more_to_lay, label %lay, label %offer
offer:
  %helper = phi i64 [ 1, %lay ], [ %offered, %offer ]
  %state = getelementptr %Seat, ptr @pool.seats, i64 %helper
  store atomic i64 1, ptr %state release, align 8
  %offered = add i64 %helper, 1
  %more_to_offer = icmp slt i64 %offered, %workers
  br i1 %more_to_offer, label %offer, label %done
done:
  ret void
}

; The caller's part: it runs what it can, withdraws the offers that nobody took, and awaits the others.
define internal void @pool.finish(i64 %workers, ptr %task, ptr %frame) {
entry:
  %wait = alloca %Wait
  store i64 0, ptr %wait
  call void @pool.drain(i64 0, i64 %workers, ptr %task, ptr %frame)
  br label %look
look:
  %helper = phi i64 [ 1, %entry ], [ %helper, %withdraw ], [ %helper, %spin ], [ %next, %idle ]
  %seat = getelementptr %Seat, ptr @pool.seats, i64 %helper
  %state = load atomic i64, ptr %seat acquire, align 8
  switch i64 %state, label %spin [ i64 0, label %idle  i64 1, label %withdraw ]
withdraw:
  cmpxchg ptr %seat, i64 1, i64 0 monotonic monotonic
  br label %look
spin:
  call i64 @pool.spin(ptr %wait)
  br label %look
idle:
  %next = add i64 %helper, 1
  %more = icmp slt i64 %next, %workers
  br i1 %more, label %look, label %done
done:
  ret void
}

; Runs the worker's own block, then what is left on the first %to_search seats.
define internal void @pool.drain(i64 %worker, i64 %to_search, ptr %task, ptr %frame) alwaysinline {
entry:
  br label %look
look:
  %owner = phi i64 [ %worker, %entry ], [ %owner, %run ], [ %wrapped, %move_on ]
  %next_field = getelementptr %Seat, ptr @pool.seats, i64 %owner, i32 3
  %end_field = getelementptr %Seat, ptr @pool.seats, i64 %owner, i32 4
  %end = load i64, ptr %end_field
  ; It reads first, since a write would take the line from the seat's worker.
  %next = load atomic i64, ptr %next_field monotonic, align 8
  %has_some = icmp slt i64 %next, %end
  br i1 %has_some, label %claim, label %move_on
claim:
  %number = atomicrmw add ptr %next_field, i64 1 monotonic
  %won = icmp slt i64 %number, %end
  br i1 %won, label %run, label %move_on
run:
  call void %task(ptr %frame, i64 %number, i64 %worker)
  br label %look
move_on:
  %following = add i64 %owner, 1
  %is_last = icmp eq i64 %following, %to_search
  %wrapped = select i1 %is_last, i64 0, i64 %following
  %searches = icmp ne i64 %to_search, 0
  %is_other = icmp ne i64 %wrapped, %worker
  %more = and i1 %searches, %is_other
  br i1 %more, label %look, label %done
done:
  ret void
}

; Workers start with every signal blocked, so that the host's handlers run on the host's threads.
define internal void @pool.start(i64 %threads) {
entry:
  %thread = alloca i64
  %all = alloca [16 x i64]
  %before = alloca [16 x i64]
  store i1 true, ptr @pool.has_started
  call void @pool.note_core()
  call i32 @sigfillset(ptr %all)
  call i32 @pthread_sigmask(i32 2, ptr %all, ptr %before)   ; SIG_SETMASK
  br label %create
create:
  %worker = phi i64 [ 1, %entry ], [ %next, %create ]
  %alarm = getelementptr %Seat, ptr @pool.seats, i64 %worker, i32 8
  call i32 @sem_init(ptr %alarm, i32 0, i32 0)
  %argument = inttoptr i64 %worker to ptr
  call i32 @pthread_create(ptr %thread, ptr null, ptr @pool.serve, ptr %argument)
  %next = add i64 %worker, 1
  %more = icmp slt i64 %next, %threads
  br i1 %more, label %create, label %done
done:
  call i32 @pthread_sigmask(i32 2, ptr %before, ptr null)
  ret void
}

define internal ptr @pool.serve(ptr %argument) {
entry:
  %wait = alloca %Wait
  %worker = ptrtoint ptr %argument to i64
  %seat = getelementptr %Seat, ptr @pool.seats, i64 %worker
  %task_field = getelementptr %Seat, ptr %seat, i64 0, i32 1
  %frame_field = getelementptr %Seat, ptr %seat, i64 0, i32 2
  %search_field = getelementptr %Seat, ptr %seat, i64 0, i32 5
  %is_asleep = getelementptr %Seat, ptr %seat, i64 0, i32 7
  %alarm = getelementptr %Seat, ptr %seat, i64 0, i32 8
  call void @pool.step_aside()
  br label %restart
restart:
  store i64 0, ptr %wait
  br label %poll
poll:
  %state = load atomic i64, ptr %seat monotonic, align 8
  %is_offered = icmp eq i64 %state, 1
  br i1 %is_offered, label %take, label %spin
take:
  %likely_frame = load atomic ptr, ptr %frame_field monotonic, align 8
  call void @llvm.prefetch.p0(ptr %likely_frame, i32 0, i32 3, i32 1)
  %attempt = cmpxchg ptr %seat, i64 1, i64 2 acquire monotonic
  %won = extractvalue { i64, i1 } %attempt, 1
  br i1 %won, label %work, label %restart
work:
  %task = load ptr, ptr %task_field
  %frame = load ptr, ptr %frame_field
  %to_search = load i64, ptr %search_field
  call void @pool.drain(i64 %worker, i64 %to_search, ptr %task, ptr %frame)
  store atomic i64 0, ptr %seat release, align 8
  br label %restart
spin:
  %waited = call i64 @pool.spin(ptr %wait)
  %patience = load i64, ptr @pool.patience_ns
  %is_tired = icmp sgt i64 %waited, %patience
  br i1 %is_tired, label %doze, label %poll
doze:
  store atomic i64 1, ptr %is_asleep seq_cst, align 8
  %last_state = load atomic i64, ptr %seat seq_cst, align 8
  %is_late_offer = icmp eq i64 %last_state, 1
  br i1 %is_late_offer, label %stay, label %sleep
stay:
  ; If another thread has cleared the flag, its post must be used up.
  %was_asleep = atomicrmw xchg ptr %is_asleep, i64 0 seq_cst
  %is_posted = icmp eq i64 %was_asleep, 0
  br i1 %is_posted, label %sleep, label %restart
sleep:
  %error = call i32 @sem_wait(ptr %alarm)
  %is_woken = icmp eq i32 %error, 0
  br i1 %is_woken, label %relay, label %sleep
relay:
  call void @pool.step_aside()
  ; Each wakes two more, so that the caller pays for one.
  call void @pool.wake_one()
  call void @pool.wake_one()
  br label %restart
}

define internal void @pool.note_core() {
  %core = call i32 @sched_getcpu()
  store atomic i32 %core, ptr @pool.callers_core monotonic, align 4
  ret void
}

; Leaves the caller's core, by giving it up for a moment. That fails, harmlessly, if there is no other.
define internal void @pool.step_aside() {
entry:
  %allowed = alloca [16 x i64]
  %core = call i32 @sched_getcpu()
  %callers = load atomic i32, ptr @pool.callers_core monotonic, align 4
  %is_shared = icmp eq i32 %core, %callers
  %is_in_set = icmp ult i32 %core, 1024
  %should_move = and i1 %is_shared, %is_in_set
  br i1 %should_move, label %ask, label %done
ask:
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %allowed)
  %is_known = icmp eq i32 %error, 0
  br i1 %is_known, label %move, label %done
move:
  %word_number = lshr i32 %core, 6
  %bit_number = and i32 %core, 63
  %shift = zext i32 %bit_number to i64
  %bit = shl i64 1, %shift
  %others = xor i64 %bit, -1
  %word = getelementptr i64, ptr %allowed, i32 %word_number
  %with = load i64, ptr %word
  %without = and i64 %with, %others
  store i64 %without, ptr %word
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  store i64 %with, ptr %word
  call i32 @sched_setaffinity(i32 0, i64 128, ptr %allowed)
  br label %done
done:
  ret void
}

; The seat of the first of the %workers that is asleep, or null.
define internal ptr @pool.first_sleeper(i64 %workers) alwaysinline {
entry:
  br label %loop
loop:
  %worker = phi i64 [ 1, %entry ], [ %next, %look ]
  %more = icmp slt i64 %worker, %workers
  br i1 %more, label %look, label %none
look:
  %seat = getelementptr %Seat, ptr @pool.seats, i64 %worker
  %flag = getelementptr %Seat, ptr %seat, i64 0, i32 7
  %is_asleep = load atomic i64, ptr %flag monotonic, align 8
  %is_awake = icmp eq i64 %is_asleep, 0
  %next = add i64 %worker, 1
  br i1 %is_awake, label %loop, label %found
found:
  ret ptr %seat
none:
  ret ptr null
}

define internal void @pool.wake_one() {
entry:
  %workers = load atomic i64, ptr @pool.wanted monotonic, align 8
  br label %find
find:
  %seat = call ptr @pool.first_sleeper(i64 %workers)
  %all_awake = icmp eq ptr %seat, null
  br i1 %all_awake, label %done, label %claim
claim:
  %flag = getelementptr %Seat, ptr %seat, i64 0, i32 7
  %was_asleep = atomicrmw xchg ptr %flag, i64 0 seq_cst
  %lost = icmp eq i64 %was_asleep, 0
  br i1 %lost, label %find, label %post
post:
  %alarm = getelementptr %Seat, ptr %seat, i64 0, i32 8
  call i32 @sem_post(ptr %alarm)
  br label %done
done:
  ret void
}

; One turn of a spin. Every 32nd looks at the clock and returns the time so far; the others return 0.
define internal i64 @pool.spin(ptr %wait) {
entry:
  call void @pool.pause()
  %start_field = getelementptr %Wait, ptr %wait, i64 0, i32 1
  %yield_field = getelementptr %Wait, ptr %wait, i64 0, i32 2
  %earlier = load i64, ptr %wait
  %spins = add i64 %earlier, 1
  store i64 %spins, ptr %wait
  %phase = and i64 %spins, 31
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %clock, label %untimed
clock:
  %now = call i64 @pool.now()
  %is_first = icmp eq i64 %spins, 32
  br i1 %is_first, label %begin, label %measure
begin:
  store i64 %now, ptr %start_field
  store i64 %now, ptr %yield_field
  br label %untimed
untimed:
  ret i64 0
measure:
  %start = load i64, ptr %start_field
  %last_yield = load i64, ptr %yield_field
  %interval = load i64, ptr @pool.between_yields_ns
  %waited = sub i64 %now, %start
  %held = sub i64 %now, %last_yield
  %should_yield = icmp sgt i64 %held, %interval
  br i1 %should_yield, label %yield, label %done
yield:
  ; The awaited thread may be queued on this core.
  call i32 @sched_yield()
  store i64 %now, ptr %yield_field
  br label %done
done:
  ret i64 %waited
}

define internal i64 @pool.now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time)   ; CLOCK_MONOTONIC
  %fraction_field = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction_field
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}
