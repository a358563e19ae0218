/* A process has room for one C++ library, and Python or a runtime may have loaded an older one than
 * conda-forge's oneDNN asks for. All that oneDNN needs of the newer is this function. So our copy
 * of oneDNN asks this library instead, which leaves the rest to whichever C++ library is there.
 * scripts/carry.py patches the copy that is installed. */

void *__cxa_begin_catch(void *exception);
_Noreturn void _ZSt9terminatev(void);

__attribute__((visibility("default"))) _Noreturn void __cxa_call_terminate(void *exception)
{
    if (exception)
        __cxa_begin_catch(exception);
    _ZSt9terminatev();
}
